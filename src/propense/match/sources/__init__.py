"""The sources of candidate items, and the exact search for their best."""
