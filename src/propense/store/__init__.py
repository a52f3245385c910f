"""The model file: its container, the encoding of records, their stored names, and migrations of older formats."""
