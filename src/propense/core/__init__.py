"""What everything stands on: the executor, the communicator, hashing, sparse matrices, compilation and errors."""
