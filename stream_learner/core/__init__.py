"""What every other folder builds on: kernels, state arrays, hashing, errors and limits."""
