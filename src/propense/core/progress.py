"""Notes and progress, sent to the ``propense`` logger. The CLI shows them on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from propense.core.errors import for_reader

logger = logging.getLogger("propense")


def step(text: str) -> None:
    """Say what is being done now. A display may replace it with the next step."""
    logger.info("%s", text, extra={"step": True})


def inform(text: str) -> None:
    """Report a choice that was made for the user."""
    logger.info("%s", for_reader(text))


def note(text: str) -> None:
    """Report something about the data that the user should know."""
    logger.warning("%s", for_reader(text))


@contextmanager
def without_repeats() -> Iterator[None]:
    """Log each note only once, for work that reads the same data many times."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said and not hasattr(record, "step")
        said.add(record.getMessage())
        return not was_said

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def counted(number: float, noun: str) -> str:
    """Return a number with its noun, as in ``1 day`` and ``1,200 days``."""
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"
