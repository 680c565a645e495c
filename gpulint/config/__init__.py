"""What the user has asked for, in configuration files and flags."""
