"""The checkpoint format, which model files and Redis share. It knows arrays, not pipelines."""
