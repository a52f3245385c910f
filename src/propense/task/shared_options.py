"""The options that several tasks have, in small configs from which each task composes those of its commands."""

import ast
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from propense.core.errors import InputError
from propense.task.options import Option, Options, column

if TYPE_CHECKING:
    import os

    from propense.io.sources import Source
    from propense.task.arguments import Day, Names
    from propense.task.model import Model

LEARNER_PANEL = "The learner"
DAILY_PANEL = "The daily run"
_RERANK_PANEL = "Ranking by a click model"
_FORMAT_PANEL = "How the file is written"
_COMPARISON_PANEL = "The comparison"


def _parse_parameters(settings: list[str]) -> dict[str, Any]:
    """Return the values of ``--set NAME=VALUE`` by name. An empty one sets nothing, as ``daily`` needs to reset."""
    return dict(_parse_parameter(setting) for setting in settings if setting)


def _parse_parameter(setting: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in setting.partition("="))
    if name == "solver":
        return name, value
    try:
        return name, ast.literal_eval(value.capitalize())
    except (ValueError, SyntaxError):
        raise InputError(f"--set takes a name and a number, such as num_leaves=31, not {setting!r}.") from None


def _parse_context(settings: list[str]) -> dict[str, str]:
    """Return the values of ``--context NAME=VALUE`` by name."""
    context = {}
    for setting in settings:
        name, equals, value = (part.strip() for part in setting.partition("="))
        if not (name and equals):
            raise InputError(f"--context takes a column and its value, such as device=phone, not {setting!r}.")
        context[name] = value
    return context


class ThreadOptions(Options):
    """How much of this machine is used."""

    threads: Annotated[
        int | None, Option("How many threads. By default, all cores. The result does not depend on it.", "N", minimum=1)
    ] = None


class ClusterOptions(Options):
    """Which other machines are used."""

    cluster: Annotated[
        Any, Option("Run on the workers of this Dask scheduler: its address or, in Python, a client.", "ADDRESS")
    ] = None


SEED = Option("Fixes every random choice.", "N")


class SeedOptions(Options):
    """What makes a run repeatable."""

    seed: Annotated[int, SEED] = 0


class AsOfOptions(Options):
    """Where a log ends."""

    as_of: Annotated[
        "Day | None",
        Option("Declare this day complete and ignore later events. By default, the last complete day.", "DAY"),
    ] = None


class ForceOptions(Options):
    """Whether the guards against a broken export apply."""

    force: Annotated[bool, Option("Go on although the log looks like a broken export.")] = False


class UserTableOptions(Options):
    """The side table of users."""

    users: Annotated["Source", Option("A table of user attributes.", "FILE", is_input=True)] = None


class SideTableOptions(UserTableOptions):
    """The side tables of users and of items."""

    items: Annotated["Source", Option("A table of item attributes.", "FILE", is_input=True)] = None


class FormatOptions(Options):
    """How a table writes its times, numbers and text. What is not given is found from the table."""

    timezone: Annotated[
        str | None,
        Option(
            "Whose days count, for times with an offset. By default, UTC.", "ZONE", _FORMAT_PANEL, is_remembered=True
        ),
    ] = None
    date_order: Annotated[
        str | None, Option("dmy, mdy or ymd, where dates such as 05/09/2026 fit several.", "dmy|mdy|ymd", _FORMAT_PANEL)
    ] = None
    decimal: Annotated[
        str | None, Option("The decimal mark, where numbers such as 1,234 fit both.", ".|,", _FORMAT_PANEL)
    ] = None
    encoding: Annotated[
        str | None, Option("The text's encoding, where it is not found by itself.", "NAME", _FORMAT_PANEL)
    ] = None


class TimeColumnOptions(Options):
    """The columns that date the rows of the main table and of the table of users."""

    time: Annotated[str | None, column("The column that says when. Splits follow it.")] = None
    clock: Annotated[str | None, column("The column with the time of day, where --time holds only dates.")] = None
    users_time: Annotated[str | None, column("The column that says from when a row of --users holds.")] = None


class TrustOptions(Options):
    """The exceptions to the search for leakage."""

    trust: Annotated["Names", column("Columns that look like a leak, and are known beforehand.", "COLS")] = None


class RerankOptions(Options):
    """The second stage, which orders a match model's lists."""

    rank_with: Annotated[
        "Model | str | os.PathLike[str] | None",
        Option("Reorder each list by this click model's probability.", "MODEL", _RERANK_PANEL, is_input=True),
    ] = None
    context: Annotated[
        Mapping[str, Any] | None,
        Option(
            "One value for a column that the model of --rank-with reads, such as device=phone. In Python, a dict.",
            "NAME=VALUE",
            _RERANK_PANEL,
            is_repeated=True,
            parse=_parse_context,
        ),
    ] = None


class LiveOptions(SideTableOptions, RerankOptions):
    """The options of a model that answers requests."""


class PositionOptions(Options):
    """The position at which impressions or candidates are scored."""

    at_position: Annotated[
        str | int | None,
        Option("Have the click model score every row as if it stood at this position, for ranking.", "VALUE"),
    ] = None


class ParameterOptions(SeedOptions):
    """The settings of whichever learners are fitted."""

    members: Annotated[
        "Names",
        Option("The learners that average and stack combine. By default, gbdt,lr,forest,mlp.", "NAMES", LEARNER_PANEL),
    ] = None
    set: Annotated[
        Mapping[str, Any] | None,
        Option(
            "Parameters of the learner, such as num_leaves=31 or n_regions=6. In Python, a dict.",
            "NAME=VALUE",
            LEARNER_PANEL,
            is_repeated=True,
            parse=_parse_parameters,
        ),
    ] = None


class FitOptions(ParameterOptions):
    """What training and comparing have in common."""

    max_rows: Annotated[
        int | None,
        Option(
            "The most rows to hold: by default, up to 400,000 snapshots or a million impressions.", "N", LEARNER_PANEL
        ),
    ] = None


class LearnerOptions(FitOptions):
    """Which learner is trained, and how."""

    model: Annotated[
        str,
        Option(
            "auto (a blend); one learner, such as gbdt, lr or mlr; or average or stack, which combine several. "
            "An unknown name gets the list of all.",
            "NAME",
            LEARNER_PANEL,
        ),
    ] = "auto"
    tune: Annotated[bool, Option("Search a grid of parameters on the validation rows.", panel=LEARNER_PANEL)] = False
    calibration: Annotated[
        str, Option("platt, or isotonic, which needs far more rows.", "platt|isotonic", LEARNER_PANEL)
    ] = "platt"


MODELS = Option("The learners to compare, such as lr,gbdt,stack.", "NAMES", _COMPARISON_PANEL)
"""Declares ``models``, whose default each task sets."""


class ComparisonOptions(FitOptions):
    """How learners are cross-validated against each other."""

    split: Annotated[str, Option("holdout, kfold, bootstrap or rolling.", "NAME", _COMPARISON_PANEL)] = "holdout"
    folds: Annotated[int, Option("How many folds, draws or rolling periods.", "K", _COMPARISON_PANEL)] = 5
    seeds: Annotated[
        int, Option("Fit each learner so many times, for the spread of its loss.", "N", _COMPARISON_PANEL)
    ] = 1
    bias_variance: Annotated[
        bool,
        Option(
            "Split the Brier score into variance and the rest, by --folds bootstrap refits.", panel=_COMPARISON_PANEL
        ),
    ] = False
    threshold: Annotated[
        float, Option("The probability that decides accuracy, precision, recall and F-beta.", "P", _COMPARISON_PANEL)
    ] = 0.5
    beta: Annotated[float, Option("The weight of recall in F-beta.", "B", _COMPARISON_PANEL)] = 1.0


class DailyOptions(Options):
    """What the folder of any task's daily run remembers, besides the options of training."""

    retrain_every: Annotated[
        int | None, Option("Try a new model at this age. By default 28, or 7 for clicks.", "DAYS", DAILY_PANEL)
    ] = None
    out: Annotated[
        str | None, Option("Write each day's scores here too: a file or ADDRESS#TABLE.", "FILE", DAILY_PANEL)
    ] = None


class DailyRunOptions(AsOfOptions, ForceOptions, ThreadOptions):
    """The options of one daily run, which its folder does not remember."""

    restore: Annotated[
        "Day | None", Option("Put the model that learned through this day back in use.", "DAY", DAILY_PANEL)
    ] = None
    redo: Annotated[
        "Day | None", Option("Do the days from this one on again, as after a repair of the data.", "DAY", DAILY_PANEL)
    ] = None
