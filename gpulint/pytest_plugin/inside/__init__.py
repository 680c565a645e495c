"""What runs in the processes of one test, under verify's runtime."""
