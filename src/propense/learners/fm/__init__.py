"""The factorisation machine (Rendle 2010)."""
