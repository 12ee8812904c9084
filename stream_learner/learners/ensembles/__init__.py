"""Bagging and boosting of any other kind."""
