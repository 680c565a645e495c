"""What each library offers and does, as tables. Tests compare them with the libraries that are installed."""
