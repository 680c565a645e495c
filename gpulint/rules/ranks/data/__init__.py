"""The ways in which data is divided between ranks wrongly."""
