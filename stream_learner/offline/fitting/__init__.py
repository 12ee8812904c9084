"""Passes over a source, splits, validation and the choice of settings."""
