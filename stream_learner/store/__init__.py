"""A running pipeline's checkpoints in Redis: their one writer, and the followers that serve them."""
