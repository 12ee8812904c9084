"""The `Learner` contract, the registry of kinds, and a folder for each family of models."""
