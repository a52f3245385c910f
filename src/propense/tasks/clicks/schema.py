"""Which column of a labelled table is what: as the user asks, and as it is then settled."""

from dataclasses import dataclass

from propense.encoding.fields import POSITION, Field
from propense.io.notation import Notation


@dataclass(frozen=True)
class Asked:
    """A column left as None is looked for; ``""`` or no names means that there is none."""

    label: str | None = None
    time: str | None = None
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
    notation: Notation
    viewer: str
    """The column of user IDs, if one is among the features."""
    trusted: tuple[str, ...]
    """Columns that are known to be no leak."""

    @property
    def first_position(self) -> str | None:
        """As ``--at-position`` takes it."""
        return ",".join("1" for _ in {field.column for field in self.fields if field.role == POSITION}) or None
