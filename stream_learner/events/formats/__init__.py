"""The forms in which events can come, each turned into the same grid of cells."""
