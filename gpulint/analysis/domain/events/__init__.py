"""What the analysis saw happen. Rules read these once a module's whole trace is complete."""
