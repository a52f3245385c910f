"""Arguments as callers give them, in the forms that the layers below take."""

import datetime as dt
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from propense.core.errors import InputError
from propense.io.values.days import MILLISECONDS_PER_DAY, to_day
from propense.training.config import ENSEMBLES, MODELS, LearnerConfig, TaskLearners, check_parameters

Day: TypeAlias = dt.date | str
Names: TypeAlias = str | Iterable[str] | None
_MIN_ROWS = 1000
"""A smaller ``max_rows`` would give a poor model without a word."""


def optional_day(value: Day | None) -> int | None:
    """Return the day number of an ``as_of`` argument, or None without one."""
    return None if value is None else to_day(value, "--as-of")


def last_millisecond(value: Day | None) -> int | None:
    """Return the last millisecond of the day ``as_of``, or None without one."""
    return None if value is None else (to_day(value, "--as-of") + 1) * MILLISECONDS_PER_DAY - 1


def names(value: Names) -> tuple[str, ...]:
    """Return one name or several as a tuple of text. Actions may be given as numbers."""
    if value is None:
        return ()
    return (str(value),) if isinstance(value, str | numbers.Number) else tuple(map(str, value))


def plain(value: Any) -> Any:
    """Return a NumPy number as a Python one, and anything else as it is."""
    return value.item() if isinstance(value, numbers.Number) and hasattr(value, "item") else value


def to_learner_config(
    model: str,
    calibration: str,
    parameters: Mapping[str, Any] | None,
    seed: int,
    members: Names,
    *,
    tune: bool = False,
    task: TaskLearners | None = None,
) -> LearnerConfig:
    """Return the config that the arguments of a train function describe.

    Args:
        model: The learner's name.
        calibration: ``platt`` or ``isotonic``.
        parameters: What ``--set`` gave, with any ``solver``.
        seed: Fixes every random choice.
        members: The learners of ``average`` or ``stack``.
        tune: Whether to search each learner's grid.
        task: How the task uses the learners. With it, a parameter that nothing would read is refused.
    """
    settings = {name: plain(value) for name, value in (parameters or {}).items()}
    solver = settings.pop("solver", "auto")
    config = LearnerConfig(
        model=model,
        solver=solver,
        calibration=calibration,
        parameters=settings,
        seed=plain(seed),
        members=column_names(members),
        tune=bool(tune),
    )
    if task:
        check_parameters([config], task)
    return config


def to_learner_configs(
    models: Names, parameters: Mapping[str, Any] | None, seed: int, members: Names, *, task: TaskLearners
) -> list[LearnerConfig]:
    """Return a comparison's configs, from arguments as in `to_learner_config`. One of them must have each parameter."""
    chosen = list(dict.fromkeys(column_names(models)))
    if not chosen or not set(chosen) <= set(MODELS):
        raise InputError(f"--models takes some of {', '.join(MODELS)}; not {','.join(chosen)!r}.")
    configs = [
        to_learner_config(name, "platt", parameters, seed, members if name in ENSEMBLES else None) for name in chosen
    ]
    # A comparison learns in memory and keeps no model to resume, so the online solver never runs.
    check_parameters(configs, replace(task, unused=(*task.unused, "online_rate")))
    return configs


def checked_max_rows(max_rows: int | None) -> int | None:
    """Return ``max_rows``, or raise an `InputError` if it is too small."""
    if max_rows is not None and max_rows < _MIN_ROWS:
        raise InputError(f"--max-rows must be {_MIN_ROWS:,} or more, not {max_rows}.")
    return max_rows


def column_names(value: Names) -> tuple[str, ...]:
    """Return the columns in a list, or in one text with commas between them."""
    given = value.split(",") if isinstance(value, str) else names(value)
    return tuple(name.strip() for name in given if name.strip())
