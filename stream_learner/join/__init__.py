"""Joining events to labels that come later. docs/labels.md states the rules."""
