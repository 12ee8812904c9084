"""Measures of quality and of drift, over a rolling window or a whole file."""
