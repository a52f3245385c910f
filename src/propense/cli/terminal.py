"""Results go to standard output, progress and notes to standard error. Users' text stays text."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text

from propense.core.progress import logger

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_STEPS = 3.0


def _printable(text: str) -> str:
    """Return the text with its control characters escaped, so that data cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str, *, error: bool = False) -> None:
    """Print a result, or with `error` a message."""
    end_progress()
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(_printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def end_progress() -> None:
    """Clear the spinner, before anything else is written."""
    for handler in logger.handlers:
        handler.flush()


class _ProgressHandler(logging.Handler):
    """Shows steps as a spinner on a terminal, and in a log file as a line every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._status = Status("", console=Console(stderr=True)) if sys.stderr.isatty() else None
        self._last_shown = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if not hasattr(record, "step"):
            say(f"Note: {text}" if record.levelno >= logging.WARNING else text, error=True)
        elif self._status:
            self._status.update(Text(_printable(text)))
            self._status.start()
        elif time.monotonic() - self._last_shown > _SECONDS_BETWEEN_STEPS:
            self._last_shown = time.monotonic()
            say(f"{text}...", error=True)

    def flush(self) -> None:
        if self._status:
            self._status.stop()


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show what the library logs while a command runs."""
    handler = _ProgressHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        handler.flush()
        logger.removeHandler(handler)
        logger.setLevel(level)
