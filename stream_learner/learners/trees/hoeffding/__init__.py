"""One Hoeffding tree (Domingos and Hulten, 2000): its storage, the way to a leaf, and how a leaf learns and splits.

`routing.py` takes an event to its leaf, and `learning.py` lists what that leaf then does with it.
"""
