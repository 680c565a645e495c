"""The processes that read and check files."""
