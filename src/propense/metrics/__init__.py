"""Measures of predicted probabilities, and their intervals."""
