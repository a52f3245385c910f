"""A trained model applied to a table, a request or a list of candidates."""
