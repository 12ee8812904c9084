"""The role that learns from events and commits checkpoints."""
