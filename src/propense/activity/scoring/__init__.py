"""A trained model applied to a log or to a request."""
