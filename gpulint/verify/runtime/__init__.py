"""What runs inside each of the user's Python processes. It tells the supervisor what it sees through `events`."""
