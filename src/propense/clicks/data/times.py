"""Finds where a table keeps its time: in one column, or in a column of dates and one of times of day."""

from dataclasses import replace
from typing import NamedTuple

from propense.clicks.schema import Schema
from propense.io.roles import RoleResolver, proposed_by_name
from propense.io.roles.names import tiers_of
from propense.io.table import Batch, Table, normalise_name
from propense.io.values.dates import TimeEvidence, has_time_of_day, time_evidence, with_clock


class TimeColumns(NamedTuple):
    """The columns that hold one table's time. One that it does not have is ``""``."""

    time: str
    clock: str = ""

    def joined(self, batch: Batch, name: str) -> Batch:
        """Return the batch with its whole time in the column `name`."""
        if self == (name, "") or self.time not in batch.frame.columns:
            return batch
        times = with_clock(batch, self.time, self.clock).frame[self.time]
        return replace(batch, frame=batch.frame.with_columns(times.alias(name)))


def find_time_columns(schema: Schema, table: Table) -> TimeColumns:
    """Return the columns of a trained model's time in a later table, which may have split the time or joined it."""
    present = set(map(normalise_name, table.columns))
    if schema.clock and {normalise_name(schema.time), normalise_name(schema.clock)} <= present:
        return TimeColumns(schema.time, schema.clock)
    as_trained = TimeColumns(schema.time)
    if not schema.clock and schema.time not in schema.tolerance.with_hours:
        return as_trained
    candidates = _candidate_columns(schema, table)
    if all(normalise_name(name) == normalise_name(schema.time) for name in candidates):
        return as_trained
    reserved = [name for name in table.columns if name not in candidates]

    if normalise_name(schema.time) in present:
        resolver = RoleResolver(table, {"time": schema.time, "clock": None}, reserved=reserved)
        if clock := resolver.find_clock():
            return TimeColumns(schema.time, clock)
        if resolver.resolved["time"] not in table.common_columns:
            return as_trained
        if time_evidence(resolver.evidence.values(resolver.resolved["time"])) is not TimeEvidence.CLOCK:
            return as_trained
    resolver = RoleResolver(table, {"time": None, "clock": None}, reserved=reserved)
    found = TimeColumns(time=resolver.find("time", asks=False), clock=resolver.find_clock())
    # One column under another name stands in only for a pair. Otherwise it may well be the time of something else.
    if found.clock or (found.time and schema.clock and has_time_of_day(resolver.evidence.values(found.time))):
        return found
    return as_trained


def _candidate_columns(schema: Schema, table: Table) -> set[str]:
    """Return the columns that are named like a time or a clock, and that the model does not use as something else."""
    used = {schema.label, schema.group, *(field.column for field in schema.fields)} - {schema.time}
    taken = set(map(normalise_name, used))
    spare = [name for name in table.columns if normalise_name(name) not in taken]
    clocks = [name for tier in tiers_of(spare, "clock") for name in tier.columns]
    as_trained = [name for name in spare if normalise_name(name) == normalise_name(schema.time)]
    return {*proposed_by_name(spare, "time"), *clocks, *as_trained}
