"""What is true of a project without following values: scopes, names, classes, registries and effects."""
