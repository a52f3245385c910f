"""Metrics of probabilities, values and ranked lists; their bootstrap intervals; and cross-validation splits."""
