"""What every task has: the protocol that the commands know it by, and the parts that all tasks share."""
