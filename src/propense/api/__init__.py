"""What users call. The CLI calls nothing else."""
