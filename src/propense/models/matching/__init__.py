"""Sources of candidate items, and the exact search of their best."""
