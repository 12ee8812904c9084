"""Logistic and linear regression, with their three solvers."""
