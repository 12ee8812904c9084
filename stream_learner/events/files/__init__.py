"""Files and pipes of events, read a chunk at a time."""
