"""Cells as times, numbers, IDs and labels. Nothing is guessed cell by cell."""
