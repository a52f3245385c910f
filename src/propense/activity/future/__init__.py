"""A user's whole future: the seasons, the curve of return for every horizon, and the value to expect."""
