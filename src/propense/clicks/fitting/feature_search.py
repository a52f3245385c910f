"""Chooses, on a sample of the training rows, which columns to keep and which to combine."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from propense.clicks.data.holdout import group_uniforms
from propense.clicks.data.reading import Impressions
from propense.clicks.schema import Schema
from propense.core.arrays import Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.executor import Executor
from propense.core.progress import counted, inform, step
from propense.encoding.counting import FOLDS, Labels, Timeline
from propense.encoding.crosses import Crosses, choose_crosses, with_user_crosses
from propense.encoding.encoder import Encoder
from propense.encoding.evidence import ResidualTest
from propense.encoding.fields import ID_KINDS, LIST_KINDS, MAIN, OTHER, POSITION
from propense.encoding.raw import RawColumns
from propense.io.table import quote_names
from propense.io.values.days import MINUTES_PER_DAY, NO_TIME
from propense.metrics.losses import logit

SAMPLE_ROWS = 98_000
"""The search reads about so many rows, which bounds its cost. The numbers' scales are fitted to them too."""
_FOLD_STREAM = 1
_SAMPLE_STREAM = 6
"""The streams of `group_uniforms` for the folds of the counters, and for that sample."""
_MIN_COLUMNS = 32
"""So many columns cost little, and one that says nothing alone may say much in a combination."""
_BEYOND_CHANCE = 3.3
"""In standard deviations. About one useless column in a thousand reaches it."""
_MIN_DAYS_FOR_WEEKDAYS = 10
"""The training rows of a two weeks' log span so many."""
_STRAY_SHARE = 0.005
"""The timeline spans the times between this quantile and its opposite."""


def timeline_of(minutes: Ints, communicator: Communicator = SINGLE_PROCESS) -> Timeline | None:
    """Return the periods of the rows of all workers, or None unless their times fill a few of those."""
    minutes = minutes[minutes != NO_TIME]
    n_rows = communicator.allreduce(len(minutes))
    if not n_rows:
        return None
    places = [round(share * (n_rows - 1)) for share in (_STRAY_SHARE, 1 / 3, 2 / 3, 1 - _STRAY_SHARE)]
    first, *thirds, last = map(int, communicator.order_statistics(minutes, places))
    timeline = Timeline.spanning(first, last)
    return timeline if len(set(timeline.ends(np.array([first, *thirds, last])))) > 2 else None


def labels_of(rows: Impressions, timeline: Timeline | None, seed: int, n_folds: int = FOLDS) -> Labels:
    """Return the rows' labels with their periods or, without a `timeline`, with a random fold for each group."""
    if timeline is None:
        parts: Ints = (group_uniforms(rows.groups, seed, _FOLD_STREAM) * n_folds).astype(np.int64)
    else:
        parts = timeline.ends(rows.minutes)
    return Labels(y=rows.y, weights=rows.weights, groups=rows.groups, parts=parts)


def sampled(rows: Impressions, schema: Schema, share: float, seed: int) -> Impressions:
    """Return a share of the rows. It has whole users where those are known, so that their combinations still repeat."""
    keys = rows.user_hashes(schema)
    _, users, n_rows = np.unique(keys, return_inverse=True, return_counts=True)
    # An ID that stands for many people, such as that of all guests, is sampled like other rows.
    keys = np.where(n_rows[users] > len(rows) / 100, rows.groups, keys)
    return rows.take(np.flatnonzero(group_uniforms(keys, seed, _SAMPLE_STREAM) < share))


def shared_sample(rows: Impressions, schema: Schema, seed: int, communicator: Communicator) -> Impressions:
    """Return about `SAMPLE_ROWS` of all workers' rows, in the table's order."""
    share = SAMPLE_ROWS / communicator.allreduce(len(rows))
    local = rows if share >= 1 else sampled(rows, schema, share, seed)
    if communicator.size == 1:
        return local
    sample = Impressions.concatenate(communicator.allgather(local.with_sides(()))).with_sides(rows.raw.sides)
    return sample.take(np.argsort(sample.row_numbers, kind="stable"))


def find_crosses(
    sample: Impressions,
    schema: Schema,
    timeline: Timeline | None,
    max_crosses: int,
    seed: int,
    executor: Executor,
    *,
    for_trees: bool,
) -> Crosses:
    """Choose feature crosses. Positions take no part, so that they can be held fixed."""
    step("Looking for combinations of columns")
    ids, fields = Encoder.hashing(schema.fields, sample.raw, 0).single_ids(sample.raw)
    usable = [column for column, field in enumerate(fields) if field.role != POSITION]
    labels = labels_of(sample, timeline, seed)
    period = timeline.period if timeline else None
    crosses = choose_crosses(ids, usable, labels, period, max_crosses, executor, for_trees=for_trees)
    if not (timeline and for_trees and schema.user_id_column):
        return crosses
    user = [(field.table, field.column) for field in fields].index((MAIN, schema.user_id_column))
    return with_user_crosses(crosses, ids, user, usable, max_crosses // 2)


class ColumnChoice(NamedTuple):
    """A schema without the useless columns, and where those that are kept stand among the main table's arrays."""

    schema: Schema
    ids: list[int]
    numbers: list[int]

    @classmethod
    def between(cls, whole: Schema, reduced: Schema) -> "ColumnChoice":
        """Return the choice that leaves the fields of `reduced`."""

        def places(kinds: tuple[str, ...]) -> list[int]:
            fields = [field for field in whole.fields if field.table == MAIN and field.kind in kinds]
            return [place for place, field in enumerate(fields) if field in reduced.fields]

        return cls(schema=reduced, ids=places(ID_KINDS), numbers=places(("number",)))

    def apply(self, rows: Impressions) -> Impressions:
        """Return rows that were read under the whole schema as the reduced one has them."""
        main = rows.raw.main
        if (len(self.ids), len(self.numbers)) == (main.ids.shape[1], main.numbers.shape[1]):
            return rows
        kept = RawColumns(main.ids.take(self.ids, axis=1), main.numbers.take(self.numbers, axis=1), main.lists)
        return replace(rows, raw=replace(rows.raw, main=kept))


def choose_columns(sample: Impressions, schema: Schema, seed: int, executor: Executor) -> ColumnChoice:
    """Leave out, from a wide table, the columns that say nothing of the label, neither alone nor all together.

    A short log also loses its weekday, which would stand for the level of one day that will not come again.
    """
    main_fields = [field for field in schema.fields if field.table == MAIN and field.kind not in LIST_KINDS]
    useless: set[str] = set()
    if len({field.column for field in main_fields}) > _MIN_COLUMNS:
        step("Looking for useless columns")
        protected = {schema.user_id_column, *(field.column for field in schema.fields if field.role != OTHER)}
        z_scores = _z_scores(sample, schema, seed, executor)
        useless = _useless({column: z for column, z in z_scores.items() if column not in protected})
    if useless:
        names = quote_names(sorted(useless), 5)
        inform(f"Left out {counted(len(useless), 'column')} with no bearing on the label: {names}.")
    kept = tuple(field for field in schema.fields if field.table != MAIN or field.column not in useless)
    minutes = sample.minutes[sample.minutes != NO_TIME]
    if len(minutes) and np.ptp(minutes) < _MIN_DAYS_FOR_WEEKDAYS * MINUTES_PER_DAY:
        weekday = (MAIN, schema.time, "weekday")
        kept = tuple(field for field in kept if (field.table, field.column, field.kind) != weekday) or kept
    return ColumnChoice.between(schema, replace(schema, fields=kept))


def _z_scores(sample: Impressions, schema: Schema, seed: int, executor: Executor) -> dict[str, list[float]]:
    """Return, for each column of the main table, how far its values and any trend in them predict the label.

    Each figure has the mean 0 and the variance 1 if the column is noise.
    """
    encoder = Encoder.hashing(schema.fields, sample.raw, 0)
    ids, fields = encoder.single_ids(sample.raw)
    rate = np.average(sample.y, weights=sample.weights).clip(1e-6, 1 - 1e-6)
    test = ResidualTest(labels_of(sample, None, seed), np.full(len(sample), logit(rate)), in_time=False)
    main_columns = [column for column, field in enumerate(fields) if field.table == MAIN]
    z_scores: dict[str, list[float]] = {}
    evidences = test.screen(lambda column: ids[:, column].copy(), main_columns, executor)
    for column, evidence in zip(main_columns, evidences, strict=True):
        by_count = [evidence.count_z] if evidence.count_z > _BEYOND_CHANCE else []
        z_scores.setdefault(fields[column].column, []).extend([evidence.rate_z, *by_count])

    number_fields = [field for field in schema.fields if field.table == MAIN and field.kind == "number"]
    for field, values in zip(number_fields, encoder.fingerprinted(sample.raw)[0].numbers.T, strict=True):
        variance = np.sum(sample.weights * values**2) * rate * (1 - rate)
        chi_square = np.sum(sample.weights * values * (sample.y - rate)) ** 2 / max(variance, 1e-9)
        # The cube root of a chi-square is about normal (Wilson and Hilferty 1931).
        z_scores[field.column].append(float(np.cbrt(chi_square) - 7 / 9) * 3 / np.sqrt(2))
    return z_scores


def _useless(z_scores: dict[str, list[float]]) -> set[str]:
    """Return the weak columns past the best `_MIN_COLUMNS`. Many weak ones may add up, and then half of them stay."""
    ranked = sorted(z_scores, key=lambda column: -max(z_scores[column]))
    weak = [column for column in ranked if max(z_scores[column]) < _BEYOND_CHANCE]
    pooled = [z for column in weak for z in z_scores[column]]
    if sum(pooled) > _BEYOND_CHANCE * np.sqrt(len(pooled)):
        weak = [column for column in weak if max(z_scores[column]) < 0]
    return set(weak) - set(ranked[:_MIN_COLUMNS])
