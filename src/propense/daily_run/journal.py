"""What the daily run remembers: its options, its models, and a record of each day."""

import datetime as dt
from dataclasses import asdict, dataclass, field, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import polars as pl

FORMAT_VERSION = 2


@dataclass
class DayRecord:
    """Days are ISO dates, and a model is named by the last day that it learned from."""

    day: str
    model: str
    rows: int
    """Users or impressions that were scored."""
    predicted: float | None
    psi: float | None = None
    """The largest, against the model's training."""
    drifted: list[str] = field(default_factory=list)
    slipping: int | None = None
    started_slipping: int | None = None
    segments: dict[str, int] = field(default_factory=dict)
    changed_segment: int | None = None
    """Users, since the day before."""
    grades: dict[str, float | None] = field(default_factory=dict)
    graded_rows: int = 0
    """How much the data had of the days graded on. If that changes, the day is graded again."""


@dataclass(frozen=True)
class Baseline:
    """What the run of one day saw of the data. See the fields of `Journal` that have the same names."""

    day: str
    recent_rows: int
    fortnights: list[int]


@dataclass(frozen=True)
class Location:
    """Where a folder is."""

    path: str
    file_id: str
    """Its device and inode, which a move within the file system keeps and a copy does not."""


@dataclass
class Journal:
    """Saving it is what makes a day count as done."""

    task: str
    options: dict[str, Any]
    model: str = ""
    """The one in use."""
    afresh: list[str] = field(default_factory=list)
    """The models that were trained from nothing. The others were resumed."""
    tried_on: str = ""
    """When a candidate was last judged, or a model restored."""
    is_outdated: bool = False
    """Whether the options have changed since."""
    recent_rows: int = 0
    """What the log had of the four weeks up to the last day."""
    fortnights: list[int] = field(default_factory=list)
    """Likewise of earlier fortnights, as `guards.fortnights` counts them."""
    days: list[DayRecord] = field(default_factory=list)
    decisions: list[tuple[str, str]] = field(default_factory=list)
    before_force: Baseline | None = None
    """The last run before one that was forced on changed data. A repaired export agrees with it again."""
    out_owner: Location | None = None
    """The folder that ``--out`` was given to."""

    @property
    def baseline(self) -> Baseline:
        """What the last run saw."""
        return Baseline(day=self.days[-1].day, recent_rows=self.recent_rows, fortnights=self.fortnights)

    @property
    def fitted_on(self) -> str:
        """When the model in use, or the one that it was resumed from, was trained."""
        return max(day for day in self.afresh if day <= self.model)

    def forget_from(self, day: str) -> None:
        """Go back to the eve of a day, which must not be the first."""
        self.days = [record for record in self.days if record.day < day]
        self.decisions = [own for own in self.decisions if own[0] < day]
        self.afresh, self.recent_rows = [own for own in self.afresh if own < day], 0
        self.tried_on, self.fortnights = self.afresh[-1], []
        if self.before_force and self.before_force.day >= self.days[-1].day:
            self.before_force = None

    def to_plain(self) -> dict[str, Any]:
        """For JSON."""
        return {"format": "propense daily", "format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def of_plain(cls, plain: dict[str, Any]) -> "Journal":
        """Reverse `to_plain`. Values that it cannot have given raise a ValueError, a KeyError or a TypeError."""
        journal: Journal = _typed({name: value for name, value in plain.items() if not name.startswith("format")}, cls)
        if plain["format_version"] == 1 and journal.task == "activity":
            journal.options["all_visits"] = True  # Its models and grades count every row as a visit.
        if journal.task not in ("activity", "clicks") or not journal.days:
            raise ValueError("it has no task or no days")
        for day in journal.model, journal.fitted_on, journal.tried_on, *(record.day for record in journal.days):
            dt.date.fromisoformat(day)
        return journal

    def history(self) -> pl.DataFrame:
        """A row a day. Its grades are empty until its labels have matured."""
        measures = dict.fromkeys(name for record in self.days for name in record.grades)
        rows = [
            {name: value for name, value in vars(record).items() if name not in ("segments", "grades", "graded_rows")}
            | {"drifted": ", ".join(record.drifted) or None}
            | {name: record.grades.get(name) for name in measures}
            for record in self.days
        ]
        table = pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col("day").str.to_date())
        of_users = "slipping", "started_slipping", "changed_segment"
        return table if self.task == "activity" else table.drop(of_users)


def _typed(value: Any, annotation: Any) -> Any:
    """Return a value from JSON as the type of its field, or raise a TypeError."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is UnionType:
        return None if value is None else _typed(value, arguments[0])
    if is_dataclass(kind) and isinstance(value, dict):
        annotations = get_type_hints(kind)
        return annotation(**{name: _typed(item, annotations[name]) for name, item in value.items()})
    if kind is dict and isinstance(value, dict):
        return {name: _typed(item, arguments[1]) for name, item in value.items()}
    if kind is list and isinstance(value, list):
        return [_typed(item, arguments[0]) for item in value]
    if kind is tuple and isinstance(value, list):
        return tuple(_typed(item, argument) for item, argument in zip(value, arguments, strict=True))
    if kind is Any or isinstance(value, int | float if kind is float else kind):
        return value
    raise TypeError(f"{value!r:.40} is no {kind.__name__}")
