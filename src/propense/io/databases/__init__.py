"""SQLite and PostgreSQL, wherever a file would do: ``ADDRESS#TABLE`` or ``ADDRESS#SELECT ...``."""

from propense.io.databases.address import Address, is_address

__all__ = ["Address", "is_address"]
