"""Encoding columns as what learners read: scaled numbers and hashed features."""
