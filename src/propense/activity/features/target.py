"""The definition of the target: what counts as a return, within how many days, and for which users."""

from dataclasses import dataclass

import numpy as np

from propense.activity.events.history import EventLog
from propense.core.arrays import Bools
from propense.core.errors import InputError
from propense.core.progress import counted
from propense.io.table import quote_names

_LONGEST_DAYS = 36_500
"""A century."""


@dataclass(frozen=True)
class TargetSpec:
    """What a model predicts: whether a user will be back within `horizon` days."""

    horizon: int = 7
    target_actions: tuple[str, ...] = ()
    """If any are given, only these count as being back."""
    passive_actions: tuple[str, ...] = ()
    """Things done to the user, such as a message sent. They are never a visit."""
    active_within: int | None = None
    """If given, only users with a visit in this many days up to the scoring day have a snapshot."""
    target: str = "return"
    """With ``events`` or ``amount``, their total over the horizon is predicted too."""

    def __post_init__(self) -> None:
        if self.target not in ("return", "events", "amount"):
            raise InputError(f"--target takes return, events or amount, not {self.target!r}.")
        check_days("--horizon", self.horizon)
        check_days("--active-within", self.active_within)

    def check(self, log: EventLog) -> None:
        """Refuse actions that the log lacks: a misspelt name would change every label."""
        for option, names in ("--target-action", self.target_actions), ("--passive-action", self.passive_actions):
            if names and not log.columns.action:
                raise InputError(f"{option} needs an action column. Name it with --action.")
            for name, code in zip(names, log.action_codes(names), strict=True):
                if code < 0:
                    raise InputError(f"{option} {name!r} is not in the log. {describe_actions(log)}")
        if self.target == "amount" and not log.has_amounts:
            raise InputError("--target amount needs amounts, and the log has none. Name their column with --amount.")
        if (action_mask(log, self.target_actions) & action_mask(log, self.passive_actions)).any():
            raise InputError("An action cannot be both a --target-action and a --passive-action.")

    @property
    def is_numeric(self) -> bool:
        """Whether a total is predicted."""
        return self.target != "return"

    def describe_total(self) -> str:
        """Return the words that complete "each user's expected ..."."""
        kind = "number of events" if self.target == "events" else "amount"
        actions = f" of {' or '.join(map(repr, self.target_actions))}" if self.target_actions else ""
        return f"{kind}{actions} over the next {counted(self.horizon, 'day')}"

    def describe(self) -> str:
        """Return the words that complete "the chance of being ..."."""
        purpose = f" to {' or '.join(map(repr, self.target_actions))}" if self.target_actions else ""
        return f"back{purpose} within {counted(self.horizon, 'day')}"


def check_days(option: str, days: object) -> None:
    """Refuse an option's value unless it is a sensible number of days, or None."""
    if days is not None and not (isinstance(days, int) and 1 <= days <= _LONGEST_DAYS):
        raise InputError(f"{option} takes a whole number of days from 1 to {_LONGEST_DAYS:,}, not {days!r}.")


def action_mask(log: EventLog, names: tuple[str, ...]) -> Bools:
    """Return, for each action code of the log, whether it is one of `names`."""
    return np.isin(np.arange(len(log.actions)), log.action_codes(names))


def describe_actions(log: EventLog) -> str:
    """Return a sentence that lists a log's actions, and that names its encoding if they may have been misread."""
    actions = f"Its actions are: {quote_names(log.actions)}."
    encodings = log.account.encodings
    if not encodings:
        return actions
    return f"{actions} It was read as {' and '.join(encodings)} text. If those look wrong, give its --encoding."
