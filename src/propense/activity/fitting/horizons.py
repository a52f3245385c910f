"""The windows of time that a log is long enough to learn."""

from dataclasses import dataclass

from propense.activity.features.target import TargetSpec
from propense.core.errors import InputError
from propense.core.progress import counted

_LONG_HORIZON = 28
"""From this horizon on, a numeric target has a value model in place of two parts, unless returns keep to a cycle."""
_LAPSE_WINDOWS = (90, 60, 30, 14, 7, 3, 1)
_KNOTS = (1, 7, 30, 90, 180, 365)
_REACH = 2
"""No window is forecast that is more than so many times as long as the log."""
_HORIZONS_FOR_A_TEST = 3
"""A log of so many horizons can be tested on later days."""


def has_two_parts(target: TargetSpec, headline_horizon: int, cycle: int | None) -> bool:
    """Tell whether a total is forecast as the chance of a return times the total given one.

    The value model takes a user's returns to be evenly spread, which renewals on a `cycle` are not. So they keep the
    two parts at any horizon that the headline has learned.
    """
    return target.is_numeric and target.horizon == headline_horizon and (target.horizon < _LONG_HORIZON or bool(cycle))


def learned_horizon(target: TargetSpec, n_days: int) -> int:
    """Return the horizon of the headline, for a log of `n_days`.

    A long numeric target is forecast by the curve and the value model, which need no closed window of its length. Where
    the log cannot test it, the headline and the test take a quarter of the log instead.
    """
    horizon = target.horizon
    if not target.is_numeric or horizon < _LONG_HORIZON or _HORIZONS_FOR_A_TEST * horizon <= n_days:
        return horizon
    needed = max(-(-horizon // _REACH), _LONG_HORIZON)
    if n_days < needed:
        raise InputError(
            f"The log covers {counted(n_days, 'complete day')}, which cannot back a forecast of {horizon:,}. That "
            f"needs at least {needed:,}. Export more days, or shorten --horizon."
        )
    return n_days // 4


@dataclass(frozen=True)
class Horizons:
    """The lapse window, and the knots of the curve."""

    lapse: int
    knots: tuple[int, ...]
    longest_learned: int
    """No longer window is learned. Its closed examples would all lie at the log's start, among its regulars."""

    @classmethod
    def choose(cls, target: TargetSpec, n_days: int, lapse: int | None, cycle: int | None) -> "Horizons":
        """Choose them for a log of `n_days`.

        Args:
            target: What was asked for.
            n_days: The length of the log.
            lapse: The lapse window, if the user gave one. By default it is the longest usual one that the log holds
                twice, so that its list can be backtested.
            cycle: The days that cover a cycle of renewals, which a default lapse window is no shorter than.
        """
        if lapse is None:
            lapse = max(cycle or 0, *(days for days in _LAPSE_WINDOWS if 2 * days <= n_days))
        elif lapse > _REACH * n_days:
            raise InputError(
                f"The log covers {counted(n_days, 'complete day')}, which cannot back a lapse window of {lapse:,}. "
                f"Export more days, or give a --lapse of at most {_REACH * n_days:,}."
            )
        longest = min(_KNOTS[-1], _REACH * n_days)
        knots = {*(knot for knot in _KNOTS if knot < longest), longest, lapse, target.horizon}
        longest_learned = max(lapse, n_days // 4, min(_LAPSE_WINDOWS[0], n_days // 2))
        return cls(lapse=lapse, knots=tuple(sorted(knots)), longest_learned=longest_learned)
