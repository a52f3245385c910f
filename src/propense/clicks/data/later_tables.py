"""Fits a trained model's schema to a later table, which may weigh its rows in another way and has its own end."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeVar

from propense.clicks.data.reading import peek, read_chunks
from propense.clicks.data.ripeness import UnripeEndError, checked_label_delay
from propense.clicks.data.weighting import find_totals, find_weighting, was_sampled, with_negatives_kept
from propense.clicks.schema import ColumnSpec, Schema, Weighting
from propense.core.errors import InputError
from propense.core.progress import inform
from propense.io.roles import proposed_by_name
from propense.io.table import Table, normalise_name

Result = TypeVar("Result")


def schema_for_table(
    schema: Schema, table: Table, spec: ColumnSpec, decimal: str | None, *, rate: float, known: Collection[str]
) -> Schema:
    """Return a model's schema with the label and the weighting of another table.

    Args:
        schema: The model's schema.
        table: The other table.
        spec: What the user said of its weights and late labels. What they left open is as in training, if it can be.
        decimal: The decimal mark that the user gave.
        rate: The click rate of training.
        known: The columns of the table of training. One that was no weight there is none here.
    """
    trained = schema.weighting
    present = set(map(normalise_name, table.columns))
    label, weighting = schema.label, trained
    is_restated = (spec.weight, spec.impressions) != (None, None) and (
        normalise_name(spec.weight or ""),
        normalise_name(spec.impressions or ""),
    ) != (normalise_name(trained.weight), normalise_name(trained.impressions))
    if is_restated or not trained.columns or not set(map(normalise_name, [label, *trained.columns])) <= present:
        used = {*known, *(field.column for field in schema.fields)} - {label, *trained.columns}
        label, weighting = _find_anew(schema, table, replace(spec, ignore=tuple(used)), decimal)
        if trained.columns and not weighting.columns and not is_restated:
            inform(f"{table.name} has no {trained.columns[0]!r}, so each row counts as one impression.")

    weighting = replace(weighting, negatives_kept=trained.negatives_kept)
    if spec.negatives_kept is None and trained.negatives_kept < 1:
        if was_sampled(table, label, weighting, rate, decimal):
            inform(f"{table.name} is taken to be sampled as in training (--negatives-kept {trained.negatives_kept:g}).")
        else:
            weighting = replace(weighting, negatives_kept=1.0)
            inform(f"By its rate of positive labels, {table.name} has all its misses (--negatives-kept 1).")
    if spec.label_delay and not schema.time:
        raise InputError("--label-delay needs times, and the model was trained without.")
    return replace(
        schema,
        label=label,
        weighting=with_negatives_kept(weighting, spec.negatives_kept),
        label_delay=schema.label_delay if spec.label_delay is None else checked_label_delay(spec.label_delay),
        ripe_until=None,
    )


def _find_anew(schema: Schema, table: Table, spec: ColumnSpec, decimal: str | None) -> tuple[str, Weighting]:
    """Return the label and the weighting of a table. Totals and single impressions may call their label differently."""
    label = next((name for name in table.columns if normalise_name(name) == normalise_name(schema.label)), None)
    open_columns = [name for name in table.columns if name not in spec.ignore]
    roles = "impressions", "weight", "row count", "bare weight"
    if spec.weight or spec.impressions or any(proposed_by_name(open_columns, role) for role in roles):
        head = peek(read_chunks(table, table.columns), table)[0].frame
        if totals := find_totals(table, head, replace(spec, label=label), decimal):
            return totals[0], Weighting(impressions=totals[1], is_totals=True)
    else:
        head = None
    if not label and schema.weighting.impressions:
        label = next(iter(proposed_by_name(open_columns, "label")), None)
    if not label or head is None:
        return label or schema.label, Weighting()
    return label, find_weighting(table, head, label, spec, decimal)


def retry_without_unripe_end(schema: Schema, work: Callable[[Schema], Result]) -> Result:
    """Do `work` under a schema and, if its table turns out to have an unripe end, again without that."""
    try:
        return work(schema)
    except UnripeEndError as error:
        ripe_until = error.ripe_until
    return work(replace(schema, ripe_until=ripe_until))
