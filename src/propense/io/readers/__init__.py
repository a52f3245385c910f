"""One reader for each format of file or frame."""
