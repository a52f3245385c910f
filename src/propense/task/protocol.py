"""What the commands, the server and the daily run know of a task.

A task is a package with a module whose ``TASK`` is an instance of a subclass of `Task`, and one line in
`propense.task.registry`. That module and the task's configs are imported by ``propense --help``, so they refer to
everything else through `imported` or from within a method.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from propense.task.options import Options

if TYPE_CHECKING:
    import polars as pl

    from propense.daily_run.step import DailyStep
    from propense.health.findings import Health
    from propense.task.model import Model

Returned = TypeVar("Returned")
LOG_HELP = "A CSV, TSV, Parquet, JSON Lines or xlsx file, a folder, a glob, or ADDRESS#QUERY."


def imported(name: str) -> Callable[..., Any]:
    """Return a stand-in for the function ``package.module:function``, which imports it only when called."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return resolve_name(name)(*arguments, **keywords)

    return call


class Result(Protocol):
    """Figures that a command prints."""

    def summary(self) -> str:
        """Return them in plain words."""

    def to_dict(self) -> dict[str, Any]:
        """Return them as plain values, ready for JSON."""


@dataclass(frozen=True)
class Argument:
    """The positional argument of a command, which names what it reads."""

    metavar: str
    help: str


@dataclass(frozen=True)
class Command(Generic[Returned]):
    """A command that reads one input. The CLI parses it, calls `run`, and prints or saves what that returns."""

    help: str
    data: Argument
    options: type[Options]
    run: Callable[..., Returned]
    """Takes the input, and fields of `options` as keywords."""


@dataclass(frozen=True)
class Simulator:
    """The subcommand of ``propense simulate`` that makes up data for a task."""

    name: str
    help: str
    options: type[Options]
    run: Callable[..., Iterable["pl.DataFrame"]]
    """Takes fields of `options` as keywords, and returns the table in batches."""
    recognises: Callable[["pl.LazyFrame"], bool]
    """Tells whether `run` could have made a table, which a new simulation may then replace."""


@dataclass(frozen=True)
class Demo:
    """What ``propense demo`` needs to simulate, train and score with a task's defaults."""

    data_file: str
    model_file: str
    describe_scores: Callable[["pl.DataFrame"], str]


class Task(Protocol):
    """One kind of prediction problem. A subclass sets what has no default here, and whatever else it supports.

    ``score``, ``evaluate``, ``explain``, ``report``, ``export`` and ``serve`` load a model file and call its `Model`.
    """

    name: str
    """As in the registry, in ``propense train NAME`` and in its model files."""
    train: Command["Model"]
    score_options: type[Options]
    """The keywords of its model's ``score_in_batches``."""
    evaluate_options: type[Options]
    """The keywords of `evaluate`."""
    explain_options: type[Options] | None = None
    """The keywords of its model's ``explain``, or None if that has none."""
    explain_refusal: str = "explain does not apply to a model of this task."
    """What ``propense explain`` says if there are no `explain_options`."""
    daily_options: type[Options] | None = None
    """What the folder of its daily run remembers, or None if it has no daily run."""
    check: Command["Health"] | None = None
    compare: Command[Result] | None = None
    simulator: Simulator | None = None
    demo: Demo | None = None
    """``propense demo`` shows the first task that has this and a simulator."""
    commands: Mapping[str, Command[Iterable["pl.DataFrame"]]] = MappingProxyType({})
    """Further top-level commands, by name. Each returns a table in batches, for ``--out``."""
    similar_options: type[Options] | None = None
    """The keywords of its model's ``similar``, or None if that has none."""
    can_rerank: bool = False
    """Whether its models' ``as_reranker`` gives one."""

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""

    def daily_step(self) -> type["DailyStep"] | None:
        """Return what it does on each day of a daily run, or None if it has no daily run."""
        return None

    def evaluate(self, model: Any, data: str, options: dict[str, Any]) -> Result:
        """Return what ``propense evaluate`` prints for one of its models, given some of `evaluate_options`."""
        result: Result = model.evaluate(data, **options)
        return result
