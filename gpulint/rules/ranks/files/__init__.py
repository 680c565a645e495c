"""What the rules about files share."""
