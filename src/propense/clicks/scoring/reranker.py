"""Scores another model's candidates by their chance of a click, with the position held fixed."""

from dataclasses import dataclass

import polars as pl

from propense.clicks.scoring.score import Scorer
from propense.clicks.state import ClickState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, MAIN, POSITION, SIDES, USERS
from propense.io.roles import proposed_by_name
from propense.io.sources import open_table
from propense.io.table import normalise_name, quote_names
from propense.io.values.parse_options import ParseOptions
from propense.task.reranker import CandidatePairs


@dataclass(frozen=True)
class ClickReranker:
    """A `propense.task.reranker.Reranker` that makes an impression of each pair."""

    state: ClickState

    @property
    def timezone(self) -> str:
        """The time zone in which it reads times."""
        return self.state.schema.parse_options.timezone

    def score(self, pairs: CandidatePairs, position: str | None, executor: Executor) -> pl.Series:
        """Return each pair's chance of a click at `position`, or by default at the first position."""
        schema = self.state.schema
        sides = {side: pairs.side_tables[side] if getattr(schema, role) else None for side, role in SIDES.items()}
        for field in schema.fields:
            if field.table != MAIN and sides[field.table] is None:
                raise InputError(
                    f"The click model of --rank-with reads {field.column!r}. Give --{SIDES[field.table]}s."
                )
        impressions = open_table(self._impressions(pairs))
        scorer = Scorer(self.state, impressions, sides, ParseOptions(), position or schema.first_position)
        return pl.concat([frame["probability"] for frame in scorer.score(0, executor)])

    def _impressions(self, pairs: CandidatePairs) -> pl.DataFrame:
        """Return the columns of the model's main table: the two IDs, the time, and what the side tables say."""
        schema = self.state.schema
        needed = {field.column: field for field in schema.fields if field.table == MAIN and field.role != POSITION}
        columns: dict[str, pl.Series] = {}
        if pairs.time is not None:
            times = pl.repeat(pairs.time, len(pairs.ids[USERS]), eager=True).cast(pl.Datetime("ms"))
            time_columns = [schema.time, *(name for name, field in needed.items() if field.kind == "hour")]
            columns = {name: times for name in time_columns if name}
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
        missing = [name for name in needed if name not in columns]
        if missing:
            raise InputError(
                f"The click model of --rank-with also reads {quote_names(missing)}. "
                f"Give them in --users or --items.{advice}"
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
