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
