"""What any module of the project may do, whether or not a trace reaches it."""
