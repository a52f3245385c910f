"""What the daily run remembers: its options, its models, and a record of each day.

Days are ISO dates here, which sort as text. A model is named by the last day that it learned from.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from propense.io.values.days import to_date, to_day

DayMetrics = dict[str, float | None]
"""The measures of a day's scores against its labels, by name. One that is undefined is None."""


def day_name(day: int) -> str:
    """Return the ISO date by which the journal and the files name a day number."""
    return str(to_date(day))


def day_number(name: str) -> int:
    """Return the day number of an ISO date in the journal."""
    return to_day(name, "A day of the journal")


@dataclass
class DayRecord:
    """What was scored on one day, and how well."""

    day: str
    model: str
    rows: int
    """The number of rows that were scored."""
    predicted: float | None = None
    """Their mean score."""
    psi: float | None = None
    """The largest population stability index of any feature, against the model's training."""
    drifted: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """What only the task knows, as its step declares in `DailyStep.detail_types`."""
    metrics: DayMetrics = field(default_factory=dict)
    """Empty until the day's labels are known."""
    label_rows: int = 0
    """How much data the labels came from. If that changes, the day is evaluated again."""


class Decision(NamedTuple):
    """Something that was decided about the model, in words for the user."""

    day: str
    text: str


@dataclass(frozen=True)
class Baseline:
    """What the run of one day saw of the data. `Journal` describes the fields."""

    day: str
    recent_rows: int
    fortnight_rows: list[int]


@dataclass(frozen=True)
class Location:
    """Where a folder is."""

    path: str
    file_id: str
    """Its device and inode, which a move within the file system keeps and a copy does not."""


@dataclass
class Journal:
    """The state of a daily folder. A day counts as done once the journal has been saved with its record."""

    task: str
    options: dict[str, Any]
    model: str = ""
    """The model in use."""
    fresh_models: list[str] = field(default_factory=list)
    """The models that were trained from scratch. The others were resumed."""
    last_trial: str = ""
    """The day on which a challenger was last tried, or a model was trained or restored."""
    has_new_options: bool = False
    """Whether options that shape the model have changed since the last trial."""
    recent_rows: int = 0
    """The rows that the data had for the four weeks up to the last day."""
    fortnight_rows: list[int] = field(default_factory=list)
    """The rows that it had for earlier fortnights, as `guards.rows_by_fortnight` counts them."""
    days: list[DayRecord] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    before_force: Baseline | None = None
    """The last run before one that was forced on changed data. A repaired export agrees with it again."""
    out_owner: Location | None = None
    """The folder that ``--out`` was given to, or None if there is no ``--out``."""

    @property
    def baseline(self) -> Baseline:
        """What the last run saw of the data."""
        return Baseline(day=self.days[-1].day, recent_rows=self.recent_rows, fortnight_rows=self.fortnight_rows)

    @property
    def fitted_on(self) -> str:
        """The day on which the model in use, or the one that it was resumed from, was trained from scratch."""
        return max(day for day in self.fresh_models if day <= self.model)

    def forget_from(self, day: str) -> None:
        """Go back to the eve of `day`, which must not be the first."""
        self.days = [record for record in self.days if record.day < day]
        self.decisions = [decision for decision in self.decisions if decision.day < day]
        self.fresh_models = [model for model in self.fresh_models if model < day]
        self.last_trial = self.fresh_models[-1]
        self.recent_rows = 0
        self.fortnight_rows = []
        if self.before_force and self.before_force.day >= self.days[-1].day:
            self.before_force = None
