"""Files and frames in, tables out."""
