"""What all roles share: their life cycle, and stopping on a signal."""
