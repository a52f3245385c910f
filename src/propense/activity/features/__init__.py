"""Snapshots of users on scoring days: features from the past, and labels from the future.

A snapshot, or row, is one user on one scoring day D. `snapshots` puts its features together, and `labels` defines its
label. Every kernel makes one forward sweep over a user's visits for all of that user's rows, whose days rise.
"""
