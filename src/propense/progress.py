"""Notes and progress, sent to the ``propense`` logger. The CLI shows them on standard error."""

import logging

logger = logging.getLogger("propense")


def step(text: str) -> None:
    """Say what is being done now. A display may replace it with the next step."""
    logger.info("%s", text, extra={"step": True})


def inform(text: str) -> None:
    """Report a choice that was made for the user."""
    logger.info("%s", text)


def note(text: str) -> None:
    """Report something about the data that the user should know."""
    logger.warning("%s", text)


def counted(number: float, noun: str) -> str:
    """``1 day``, ``1,200 days``."""
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"
