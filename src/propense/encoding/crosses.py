"""Feature crosses: combinations of ID columns, such as site and app together, that say more than each does alone."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.hashing import combine
from propense.encoding.counters import Occurrences
from propense.encoding.counting import Counting, Labels
from propense.encoding.evidence import Evidence, ResidualTest
from propense.learners.dataset import Dataset
from propense.learners.linear import fit_linear

Cross = tuple[int, ...]
"""The numbers of the columns that are combined."""

_MAX_COLUMNS = 40
"""The search looks at no more than these, since the pairs grow with the square of the columns."""
_MIN_RATE_Z = 2.5
_MIN_COUNT_Z = 4.0
_EXTENDED_PAIRS = 8
"""Triples are made from so many of the best pairs."""
_RETESTED_A_PLACE = 3
"""For each cross that may be kept, so many of the best candidates are tested again, given those kept before them."""
_MIN_COVERAGE_IN_TIME = 0.5
"""With times, a cross gets weights only if earlier periods had the combination of this share of the rows.

A combination that repeats mostly within one day is known to training and new to every later row, so its weights would
shift all later predictions.
"""
_SINGLE_COLUMN_L2 = 10.0
_MIN_VALUES_A_USER = 1.02
"""A column with fewer values a user, on average, is an attribute of the user."""


class Crosses(NamedTuple):
    """All have counters for the trees. The first `n_sparse` are also IDs with weights of their own."""

    columns: tuple[Cross, ...] = ()
    n_sparse: int = 0


NO_CROSSES = Crosses()


def choose_crosses(
    ids: Ints,
    usable: Sequence[int],
    labels: Labels,
    period: int | None,
    max_crosses: int,
    executor: Executor,
    *,
    for_trees: bool,
) -> Crosses:
    """Choose, greedily, the crosses by which other rows predict the residuals of a model of single columns.

    Up to `max_crosses` are chosen by their click rates: two thirds pairs, and then triples that extend the best pairs.

    Args:
        ids: Fingerprints, ``(n_rows, n_columns)``.
        usable: The columns that may be combined.
        labels: The rows' labels and parts.
        period: The minutes of a period, if only earlier periods are to predict a row.
        max_crosses: The most to choose by their rates.
        executor: Where to run.
        for_trees: Whether to choose two thirds as many again by their counts or rates, which only trees read. All
            columns but one are tried too, whose count tells how often a context was met.
    """
    usable = usable[:_MAX_COLUMNS]
    if len(usable) < 2 or not max_crosses:
        return NO_CROSSES
    log_odds = _single_column_log_odds(ids.take(usable, axis=1), labels, period, executor)
    search = _Search(np.asfortranarray(ids), ResidualTest(labels, log_odds, in_time=bool(period)), executor)
    pairs = list(combinations(usable, 2))
    search.add_best(pairs, (2 * max_crosses + 2) // 3, by_counts=False)
    search.add_best(_extensions(search.chosen, usable), max_crosses, by_counts=False)
    sparse = [
        cross for cross in search.chosen if not period or search.evidence[cross].coverage >= _MIN_COVERAGE_IN_TIME
    ]
    if not for_trees:
        return Crosses(tuple(sparse), len(sparse))

    n_places = len(search.chosen) + max_crosses // 3
    search.add_best(pairs, n_places, by_counts=True)
    by_count = sorted(search.chosen, key=lambda cross: -search.evidence[cross].count_z)
    contexts = list(combinations(usable, len(usable) - 1)) if len(usable) > 3 else []
    search.add_best([*_extensions(by_count, usable), *contexts], n_places + max_crosses // 3, by_counts=True)
    return Crosses((*sparse, *(cross for cross in search.chosen if cross not in sparse)), len(sparse))


def with_user_crosses(crosses: Crosses, ids: Ints, user: int, usable: Sequence[int], max_crosses: int) -> Crosses:
    """Add, for the trees, the user crossed with up to `max_crosses` columns that vary among a user's rows.

    A user's past with one kind of item says little after a few days, too little for the search to find, and more with
    every day that the counters are brought up to date. The columns with the fewest combinations come first.
    """
    n_users = len(np.unique(ids[:, user]))
    n_pairs = {column: len(np.unique(combine(ids[:, user], ids[:, column]))) for column in usable[:_MAX_COLUMNS]}
    varying = sorted(
        (column for column, n in n_pairs.items() if n > _MIN_VALUES_A_USER * n_users), key=n_pairs.__getitem__
    )
    pairs = [(min(user, column), max(user, column)) for column in varying[:max_crosses]]
    return crosses._replace(columns=tuple(dict.fromkeys([*crosses.columns, *pairs])))


class _Search:
    """The crosses that have been chosen so far, and the latest evidence for each candidate."""

    def __init__(self, ids: Ints, test: ResidualTest, executor: Executor) -> None:
        self._ids = ids
        self._test = test
        self._executor = executor
        self.chosen: list[Cross] = []
        self.evidence: dict[Cross, Evidence] = {}

    def add_best(self, candidates: Sequence[Cross], n_places: int, *, by_counts: bool) -> None:
        """Choose among the `candidates` until `n_places` are taken in all."""

        def strength(evidence: Evidence) -> float:
            return max(evidence.rate_z / _MIN_RATE_Z, evidence.count_z / _MIN_COUNT_Z if by_counts else 0)

        candidates = [cross for cross in dict.fromkeys(candidates) if cross not in self.chosen]
        new = [cross for cross in candidates if cross not in self.evidence]
        self.evidence.update(zip(new, self._test.screen(self._crossed, new, self._executor), strict=True))
        ranked = sorted(candidates, key=lambda cross: -strength(self.evidence[cross]))
        for cross in ranked[: _RETESTED_A_PLACE * n_places]:
            if len(self.chosen) >= n_places or strength(self.evidence[cross]) <= 1 / 2:
                break
            # A column of noise makes a blurred copy of a chosen cross, which still says what that left unsaid.
            parents = [parent for parent in self.chosen if set(parent) < set(cross)]
            bar = max([1, *(strength(self._test.test(self._crossed(parent))) for parent in parents)])
            evidence = self._test.test(self._crossed(cross))
            if strength(evidence) > bar:
                self.chosen.append(cross)
                self._test.absorb(counts=by_counts)
            else:
                self.evidence[cross] = evidence

    def _crossed(self, cross: Cross) -> Ints:
        result = self._ids[:, cross[0]]
        for column in cross[1:]:
            result = combine(result, self._ids[:, column])
        return result


def _extensions(crosses: Iterable[Cross], usable: Sequence[int]) -> list[Cross]:
    """Return the triples that extend the first few pairs among `crosses`."""
    pairs = [cross for cross in crosses if len(cross) == 2][:_EXTENDED_PAIRS]
    return sorted({tuple(sorted({*pair, column})) for pair in pairs for column in usable if column not in pair})


def _single_column_log_odds(fingerprints: Ints, labels: Labels, period: int | None, executor: Executor) -> Floats:
    """Return the log-odds of a logistic regression on each column's statistics."""
    counting = Counting()
    numbers = counting.numbered(Occurrences(fingerprints))
    if period:
        counting.restart_in_time(period)
    else:
        counting.add(numbers, labels.y, labels.weights)
        counting.commit()
    x = counting.training_statistics(numbers, labels).of_ids[:2].reshape(-1, len(labels.y))
    return fit_linear(Dataset(x, y=labels.y, weights=labels.weights), _SINGLE_COLUMN_L2, executor).log_odds(x)
