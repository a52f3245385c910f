"""``python -m propense``."""

from propense.cli.app import main

main()
