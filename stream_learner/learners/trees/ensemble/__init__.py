"""A model made of Hoeffding trees: a shared linear model, members that correct it, and a stacker over their margins.

`engine.py` has the loop that calls all the rest. The kind `tree` is an ensemble with one member.
"""
