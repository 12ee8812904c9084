"""Events that can be read again, shuffled or sorted, without all being in memory."""
