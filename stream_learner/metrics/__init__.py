"""Quality over a rolling window or a whole run."""
