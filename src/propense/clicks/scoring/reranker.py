"""Scores another model's candidates by their chance of a click, with the position held fixed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import polars as pl

from propense.clicks.scoring.live import ClickLive
from propense.clicks.scoring.score import Scorer
from propense.clicks.state import ClickState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, MAIN, POSITION, SIDES, USERS
from propense.io.readers.records import to_series
from propense.io.roles import proposed_by_name
from propense.io.sources import Source, open_table
from propense.io.table import normalise_name, quote_names
from propense.io.values.parse_options import ParseOptions
from propense.task.reranker import CandidatePairs

_PAIR = "\0pair"
"""The key under which a candidate keeps its number. No column has this name."""


@dataclass(frozen=True)
class ClickReranker:
    """A `propense.task.reranker.Reranker` that makes an impression of each pair."""

    state: ClickState
    live: ClickLive | None = None
    """What scores the pairs of a request."""

    @property
    def timezone(self) -> str:
        """The time zone in which it reads times."""
        return self.state.schema.parse_options.timezone

    def for_requests(self, side_tables: Mapping[int, Source]) -> "ClickReranker":
        """Return a warm copy that has read the side tables once, and scores at the first position."""
        sides = self._own_sides(side_tables)
        live = ClickLive(self.state, sides[USERS], sides[ITEMS])
        live.warm_up()
        return replace(self, live=live)

    def check_context(self, names: Collection[str]) -> None:
        """Refuse a name in ``--context`` that is no column of its impressions."""
        schema = self.state.schema
        read = dict.fromkeys(field.column for field in schema.fields if field.table == MAIN and field.role != POSITION)
        for name in names:
            if normalise_name(name) not in map(normalise_name, read):
                raise InputError(f"--context cannot set {name!r}. It takes one of: {quote_names(list(read))}.")

    def score(self, pairs: CandidatePairs, position: str | None, executor: Executor) -> pl.Series:
        """Return each pair's chance of a click at `position`, or by default at the first position."""
        if self.live:
            ranked = self.live.rank({}, self._impressions(pairs).with_row_index(_PAIR).to_dicts())
            return pl.Series([row["probability"] for row in sorted(ranked, key=lambda row: row[_PAIR])])
        sides = self._own_sides(pairs.side_tables)
        impressions = open_table(self._impressions(pairs))
        scorer = Scorer(self.state, impressions, sides, ParseOptions(), position or self.state.schema.first_position)
        return pl.concat([frame["probability"] for frame in scorer.score(0, executor)])

    def _own_sides(self, side_tables: Mapping[int, Source]) -> dict[int, Source]:
        """Return the side tables that the model was trained with, which must all be given."""
        schema = self.state.schema
        sides = {side: side_tables[side] if getattr(schema, role) else None for side, role in SIDES.items()}
        for field in schema.fields:
            if field.table != MAIN and sides[field.table] is None:
                raise InputError(
                    f"The click model of --rank-with reads {field.column!r}. Give --{SIDES[field.table]}s."
                )
        return sides

    def _impressions(self, pairs: CandidatePairs) -> pl.DataFrame:
        """Return the columns of the model's main table: the two IDs, the time, the context and the attributes."""
        schema = self.state.schema
        needed = {field.column: field for field in schema.fields if field.table == MAIN and field.role != POSITION}
        columns: dict[str, pl.Series] = {}
        if pairs.time is not None:
            times = pl.repeat(pairs.time, len(pairs.ids[USERS]), eager=True).cast(pl.Datetime("ms"))
            time_columns = [schema.time, *(name for name, field in needed.items() if field.kind == "hour")]
            columns = {name: times for name in time_columns if name}
        context = {normalise_name(name): value for name, value in pairs.context.items()}
        for name in needed:
            if normalise_name(name) in context:
                columns[name] = to_series([context[normalise_name(name)]]).new_from_index(0, len(pairs.ids[USERS]))
        advice = ""
        for side, ids in pairs.ids.items():
            id_column = self._id_column(side, ids.name, list(needed))
            if id_column:
                columns[id_column] = ids
            elif side == ITEMS:
                advice = f" Its item column must be called like the log's, {ids.name!r}."
            if needed.keys() - columns.keys():
                attributes = {normalise_name(values.name): values for values in pairs.read_attributes(side)}
                found = {
                    name: attributes[normalise_name(name)] for name in needed if normalise_name(name) in attributes
                }
                columns = found | columns
        if missing := [name for name in needed if name not in columns]:
            columns |= {values.name: values for values in pairs.read_context(missing)}
        missing = [name for name in needed if name not in columns]
        if missing:
            raise InputError(
                f"The click model of --rank-with also reads {quote_names(missing)}. "
                f"Give them in --users, --items or --context.{advice}"
            )
        return pl.DataFrame(columns)

    def _id_column(self, side: int, log_column: str, columns: list[str]) -> str | None:
        """Return the model's column for one side's IDs: a recorded one, one named like the log's, or a usual name."""
        schema = self.state.schema
        role = SIDES[side]
        choices = [getattr(schema, role)]
        if side == USERS:
            choices.append(schema.user_id_column)
        choices += [name for name in columns if normalise_name(name) == normalise_name(log_column)]
        choices += proposed_by_name(columns, role)
        return next(filter(None, choices), None)
