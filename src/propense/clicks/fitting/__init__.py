"""From impressions to a trained model: in memory, in one pass, or on a cluster."""
