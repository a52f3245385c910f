"""Event logs, read into each user's history."""
