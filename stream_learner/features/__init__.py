"""Columns turned into what learners read: scaled numbers and hashed slots."""
