"""Learners, and the fitted models that they give. A fitted model is arrays, and needs only Numba."""
