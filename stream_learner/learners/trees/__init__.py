"""The kinds `tree`, `forest` and `gbt`, which are all built from one Hoeffding tree. docs/trees.md describes them.

Start at `kinds.py`. `ensemble/` combines trees into a model, and `hoeffding/` is one tree.
"""
