"""Snapshots of users on scoring days: features from the past, and labels from the future."""
