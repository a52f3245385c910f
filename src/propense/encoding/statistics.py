"""The target encoding and the log count of every ID in some tables."""

from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.encoding.tables import IdTable, occurrences
from propense.encoding.target_encoding import TargetEncoder, rows_in_own_group

_MIN_SIDE_LOG_COUNT = np.log1p(np.float32(50))
"""A side table's row serves many groups and cannot leave one out, so small counts, which would leak, are hidden."""


class LabelFolds(NamedTuple):
    """The labels, folds and groups of the rows that an encoder was fitted on."""

    y: Floats
    folds: Ints
    groups: Ints


def target_encodings(
    tables: list[IdTable], encoder: TargetEncoder, training: LabelFolds | None, leave_out_labels: Floats | None
) -> list[Floats]:
    """Return, for each impression, the encoding of each ID column and then the mean encoding of each list's items.

    With `training`, the rows are those that were counted, and are encoded out of fold. For only some of those rows,
    `leave_out_labels` leaves out just each row's own label.
    """
    if training is None and leave_out_labels is None:
        return _of_new_rows(tables, encoder)
    by_source = list(occurrences(tables))
    ids, rows = map(np.concatenate, zip(*by_source, strict=True))
    if training:
        encoded = encoder.encode_out_of_fold(ids, rows, training.y, training.folds)
    else:
        encoded = encoder.encode(ids, None if leave_out_labels is None else leave_out_labels[rows])
    encodings = np.split(encoded, np.cumsum([len(source_ids) for source_ids, _ in by_source])[:-1])
    n_rows, n_id_columns = len(tables[0].ids), sum(table.ids.shape[1] for table in tables)
    list_means = [
        np.bincount(item_rows, of_items, n_rows) / np.bincount(item_rows, minlength=n_rows).clip(1)
        for of_items, (_, item_rows) in zip(encodings[n_id_columns:], by_source[n_id_columns:], strict=True)
    ]
    return encodings[:n_id_columns] + list_means


def _of_new_rows(tables: list[IdTable], encoder: TargetEncoder) -> list[Floats]:
    """Encode rows that leave no label out, so that a list which many of them share is averaged only once."""
    encodings = [column for table in tables for column in table.by_impression(encoder.encode(table.ids)).T]
    for table in tables:
        for items in table.lists:
            sums = np.bincount(items.entry_rows, encoder.encode(items.columns), items.n_rows)
            encodings.append(table.list_by_impression(items, sums / np.diff(items.starts).clip(1)))
    return encodings


def log_counts(tables: list[IdTable], encoder: TargetEncoder | None, training: LabelFolds | None) -> list[Floats]:
    """Return, for each table, the log of how many training rows have each of its IDs; without an encoder, no columns.

    With `training`, each row's own group is left out of the main table's counts.
    """
    if encoder is None:
        return [np.empty((len(table.ids), 0), np.float32) for table in tables]
    main, *sides = tables
    left_out = rows_in_own_group(main.ids, training.groups) if training else None
    of_sides = [np.maximum(encoder.log_shown(side.ids), _MIN_SIDE_LOG_COUNT) for side in sides]
    return [encoder.log_shown(main.ids, left_out), *of_sides]
