"""What the code of one function or module shows about its variables and calls."""
