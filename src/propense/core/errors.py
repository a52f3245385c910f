"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The data or the settings cannot give a true result. The message says what to change."""


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Around the import of a library that only an extra installs."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"This needs the extra {name!r} ({error}). Install it with: pip install '.[{name}]'") from None
