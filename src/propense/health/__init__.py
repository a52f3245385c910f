"""The health check: what in the data would make a model untrue, and what to do about it."""
