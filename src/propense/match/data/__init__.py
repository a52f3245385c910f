"""From a log to users' histories, attributes and held-out items."""
