"""What the daily run remembers: its options, its models, and a record of each day."""

from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

FORMAT_VERSION = 1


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
    """How much the data had of the days graded on. More later is what came late."""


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

    def to_plain(self) -> dict[str, Any]:
        """For JSON."""
        return {"format": "propense daily", "format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def of_plain(cls, plain: dict[str, Any]) -> "Journal":
        """The reverse of `to_plain`."""
        own = {name: value for name, value in plain.items() if not name.startswith("format")}
        own["days"] = [DayRecord(**day) for day in own["days"]]
        return cls(**own)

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
