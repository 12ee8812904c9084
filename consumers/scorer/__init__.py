"""The role that writes a prediction for each event."""
