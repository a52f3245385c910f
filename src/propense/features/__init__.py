"""Snapshots of users on scoring days: features from the past, labels from the future."""
