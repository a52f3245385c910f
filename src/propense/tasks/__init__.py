"""One package a task: short recipes that read like the method."""
