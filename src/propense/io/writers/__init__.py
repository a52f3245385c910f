"""Tables and files out, replaced only once the new one is whole."""
