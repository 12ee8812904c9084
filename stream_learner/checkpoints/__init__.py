"""One checkpoint format, stored in a file or in Redis."""
