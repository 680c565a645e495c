"""The values of names, class members and registries, and the making of instances."""
