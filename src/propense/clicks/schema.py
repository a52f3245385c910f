"""The role of each column of a labelled table: as the caller specified it, and as training settled it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from propense.core.errors import InputError
from propense.encoding.fields import POSITION, Field
from propense.encoding.tolerance import Tolerance
from propense.io.values.parse_options import ParseOptions


@dataclass(frozen=True)
class ColumnSpec:
    """The roles that the caller gave. One left as None is looked for; ``""`` or no names means that there is none."""

    label: str | None = None
    time: str | None = None
    clock: str | None = None
    group: str | None = None
    user: str | None = None
    item: str | None = None
    users_time: str | None = None
    position: tuple[str, ...] | None = None
    user_features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    trust: tuple[str, ...] = ()
    weight: str | None = None
    impressions: str | None = None
    negatives_kept: float | None = None
    label_delay: float | None = None


@dataclass(frozen=True)
class Weighting:
    """How many impressions the rows of a table stand for. By default, one each."""

    weight: str = ""
    """The column of weights, beside a label that says yes or no."""
    impressions: str = ""
    """The column of impressions, beside a label that is the number of clicks among them."""
    is_totals: bool = False
    """Whether a row sums up independent impressions. Otherwise it is one observation, whatever it weighs."""
    unit: float = 1.0
    """The value in `weight` that counts as one impression."""
    negatives_kept: float = 1.0
    """The share of its misses that the log had kept before it was read."""

    @property
    def columns(self) -> list[str]:
        """The column of weights or of impressions, if there is one."""
        return [name for name in (self.weight, self.impressions) if name]

    @property
    def is_weighted(self) -> bool:
        """Whether a row may count as more or less than one impression."""
        return bool(self.columns) or self.negatives_kept < 1


@dataclass(frozen=True)
class HourlyCounts:
    """The impressions and the clicks of some hours, which are counted from 1970 and stand in order."""

    hours: tuple[int, ...] = ()
    impressions: tuple[float, ...] = ()
    clicks: tuple[float, ...] = ()


@dataclass(frozen=True)
class Schema:
    """What a model remembers of its table. A role that is not filled is ``""``."""

    label: str
    time: str
    group: str
    """Rows with the same value, such as one page's, stay together in splits and folds. It is never a feature."""
    user: str
    """The key into the table of users, if there is one. Likewise `item`."""
    item: str
    users_time: str | None
    fields: tuple[Field, ...]
    parse_options: ParseOptions
    user_id_column: str
    """The column of user IDs, if one is among the features."""
    trusted: tuple[str, ...]
    """Columns that are known to be no leak."""
    tolerance: Tolerance = field(default_factory=Tolerance)
    default_positions: Mapping[str, str] = field(default_factory=dict)
    """For each position column, the value at which candidates are ranked."""
    clock: str = ""
    """The column with the times of day, if `time` held only dates."""
    weighting: Weighting = field(default_factory=Weighting)
    label_delay: float | None = None
    """The hours that a click may take to come in. If None, an unripe end is looked for."""
    ripe_until: int | None = None
    """The minute from which the table's rows are left out as unripe, if any are."""
    recent_hours: HourlyCounts = field(default_factory=HourlyCounts)
    """The last weeks that were learned, by which a short later table's unripe end is known."""

    @property
    def position_columns(self) -> list[str]:
        """The columns that say where an item was shown, in the order of ``--at-position``."""
        return list(dict.fromkeys(field.column for field in self.fields if field.role == POSITION))

    @property
    def first_position(self) -> str | None:
        """The default positions, as ``--at-position`` takes them. None if the model reads no position."""
        defaults = self.default_positions
        columns = self.position_columns
        missing = [column for column in columns if column not in defaults]
        if missing:
            raise InputError(f"The model does not record the values of {missing[0]!r}. Name one with --at-position.")
        return ",".join(defaults[column] for column in columns) if columns else None
