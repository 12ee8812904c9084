"""Guessing a configuration from a file, for `init`."""
