"""What is predicted. Each task owns its labels, its record fields, its loss and its metrics."""
