"""What files say of the project as a whole: settings, launches, ties, and the words that they spell."""
