"""Solvers that know nothing of any model: L-BFGS with its penalties, early stopping and k-means."""
