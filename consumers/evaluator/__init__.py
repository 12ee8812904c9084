"""The role that measures predictions as they were served."""
