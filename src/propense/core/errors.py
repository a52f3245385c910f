"""The one error that users are meant to see, and how a message names an option for whoever reads it."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

_QUOTED_OR_FLAG = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""  # Users' own text, which stays as it is.
    r"""|(?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/])"""
    r"""(?: (?:(?P<day>\d{4}-\d\d-\d\d)|(?P<value>''|\d+(?:\.\d+)?(?![\w/-]))))?"""
)
_SWITCHES = ("force", "all_visits", "tune", "keep_seen")
"""These flags take no value, so their keyword is shown as ``name=True``."""
_OTHER_KEYWORDS = {"day": "days", "list": "contacts"}
"""These flags have a keyword of another name."""


@dataclass
class _MessageStyle:
    """How this process names options in its messages. It is shared by all threads."""

    uses_flags: bool = False


_STYLE = _MessageStyle()


class InputError(ValueError):
    """The data or the settings cannot give a true result. The message says what to change.

    Messages are written with the command line's flags. Outside a command they name keyword arguments instead.

    Example:
        >>> from propense import InputError
        >>> print(InputError("--as-of needs a time column. Give one, or --time ''."))
        `as_of` needs a time column. Give one, or `time=''`.
    """

    def __str__(self) -> str:
        return for_reader(super().__str__())


def for_reader(message: str) -> str:
    """Return a message with flags while a command runs, and otherwise with keyword arguments."""
    return message if _STYLE.uses_flags else with_keywords(message)


def with_keywords(message: str) -> str:
    """Replace each flag in a message, with any number or day after it, by the keyword argument that mirrors it."""

    def as_keyword(match: re.Match[str]) -> str:
        if not match["name"]:
            return match[0]
        keyword = _OTHER_KEYWORDS.get(match["name"], match["name"].replace("-", "_"))
        if match["day"]:
            return f"`{keyword}={match['day']!r}`"
        if match["value"]:
            return f"`{keyword}={match['value']}`"
        return f"`{keyword}=True`" if keyword in _SWITCHES else f"`{keyword}`"

    return _QUOTED_OR_FLAG.sub(as_keyword, message) if "--" in message else message


@contextmanager
def naming_flags() -> Iterator[None]:
    """Keep the flags in errors and notes, on every thread, while a command runs."""
    earlier = _STYLE.uses_flags
    _STYLE.uses_flags = True
    try:
        yield
    finally:
        _STYLE.uses_flags = earlier


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not known, and suggest the nearest one that is."""
    for name in sorted(given):
        if name not in known:
            guess = "".join(f" Did you mean {similar!r}?" for similar in get_close_matches(name, known, 1))
            raise InputError(f"There is no argument {name!r} here.{guess}")


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Turn a failed import of a library that only the extra `name` installs into advice on installing it."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"This needs the extra {name!r} ({error}). Install it with: pip install '.[{name}]'") from None
