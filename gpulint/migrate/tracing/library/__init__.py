"""What calls outside the project do."""
