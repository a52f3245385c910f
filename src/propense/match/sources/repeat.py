"""Buy again: a user's own items, by how often and how lately the user came back to them."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.params import Params
from propense.match.data.histories import Habit
from propense.match.data.holdout import hits, places_in
from propense.match.sources.base import CandidateSource
from propense.match.sources.inputs import AttributeMatrix, UserBatch, Users

_PRIOR_CHANCES = 20.0
"""An item's repeat rate is shrunk towards that of all items, as if it had so many more chances at that rate."""


@dataclass(frozen=True)
class RepeatSource(CandidateSource):
    """Scores an item by the user's decayed days with it, times their strength and the root of its repeat rate."""

    KIND: ClassVar[str] = "repeat"

    repeat_rates: Floats
    """For each item, the share of its users' visits after their first with it on which they touched it again."""

    def __post_init__(self) -> None:
        if self.repeat_rates.ndim != 1 or self.repeat_rates.dtype != np.float32 or (self.repeat_rates <= 0).any():
            raise ValueError("the repeat rates are malformed")

    @classmethod
    def suits(cls, users: Users, *, keep_seen: bool) -> bool:
        """Return whether lists may hold a user's own items, since it has no others."""
        return keep_seen

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: Params, seed: int, executor: Executor) -> Self:
        """Count each item's repeats, and its chances of one."""
        histories = users.histories
        repeats, chances = (
            np.bincount(histories.items, counts, items.rows.n_rows)
            for counts in (histories.habits[:, Habit.DAYS] - 1, histories.habits[:, Habit.VISITS_SINCE_FIRST])
        )
        overall = (repeats.sum() + 1) / (chances.sum() + 2)
        return cls(repeat_rates=((repeats + _PRIOR_CHANCES * overall) / (chances + _PRIOR_CHANCES)).astype(np.float32))

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return len(self.repeat_rates)

    def top_k(self, users: UserBatch, k: int, exclude: CsrMatrix) -> Ints:
        """Return the best of each user's own items."""
        own = users.full_histories.rows(self._own_scores(users))
        own = own.select_entries(users.items.allowed[own.columns] & ~hits(own, exclude))
        user_rows = own.entry_rows
        items = own.columns[np.lexsort((-own.values, user_rows))]
        places = np.arange(len(items)) - own.starts[user_rows]
        best = np.full((len(users), k), -1, np.int32)
        best[user_rows[places < k], places[places < k]] = items[places < k]
        return best

    def score(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return the score of the candidates that their user has touched, and 0 for the others."""
        return np.append(self._own_scores(users), np.float32(0))[places_in(users.full_histories.rows(), candidates)]

    def features(self, users: UserBatch, candidates: CsrMatrix) -> dict[str, Floats]:
        """Return the user's habit with each candidate, the item's repeat rate, and the user's."""
        histories = users.full_histories
        places = places_in(histories.rows(), candidates)
        is_own = places >= 0
        habits = np.pad(histories.habits, ((0, 1), (0, 0)))[places].T
        mean_days = np.bincount(histories.users, histories.habits[:, Habit.DAYS], len(users)) / histories.lengths.clip(
            1
        )
        return {
            "touched": is_own,
            **{habit.name.lower(): np.log1p(habits[habit]) for habit in Habit},
            "share of the visits": habits[Habit.DAYS] / (habits[Habit.VISITS_SINCE_FIRST] + 3),
            "the item's rate": np.log(self._rates(users)[candidates.columns]) * is_own,
            "the user's repeats": np.log(mean_days.clip(1))[candidates.entry_rows],
        }

    def _own_scores(self, users: UserBatch) -> Floats:
        histories = users.full_histories
        days = histories.habits[:, Habit.DAYS_OF_LATE]
        return days * histories.strengths * np.sqrt(self._rates(users)[histories.items])

    def _rates(self, users: UserBatch) -> Floats:
        n_new = users.items.n_items - self.n_items
        return users.items.cached(self.KIND, lambda _: np.pad(self.repeat_rates, (0, n_new), "median"))
