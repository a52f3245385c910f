"""The command line: parse, call, print. Commands import the API only when they run."""
