"""MLR as a two-tower model (the structure prior of Gai et al. 2017).

The gates read a user's history and attributes, and the experts an item's ID and attributes, so that

    p(user, item) = sum over regions r of softmax(gate logits of user)[r] * sigmoid(expert logit of item)[r]

is an inner product. It is trained from a point in a user's history to the items that follow, against sampled negatives.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor, one_blas_thread
from propense.core.simd import lanes
from propense.core.sparse import CsrMatrix, aligned_zeros, concatenate_entries
from propense.learners.mlr.kernels import Head, Steps, learn_lists
from propense.learners.params import Params, parameter
from propense.match.data.histories import UserHistories
from propense.match.sources.base import InnerProductSource
from propense.match.sources.inputs import AttributeMatrix, Items, UserBatch, Users
from propense.metrics.losses import sigmoid

_RECENCY_SCALE = 5.0
"""An item's weight in the gates has halved so many items back."""

# A training example is a list: a point in one user's history, with some positive and some negative items.
_N_POSITIVES = 4
_N_NEGATIVES = 28
_ITEMS_BEFORE = 50
"""The gates see so many items before the point."""
_ITEMS_AFTER = 50
"""Positives are sampled among so many items from the point on."""
_MIN_LISTS = 10_000
_MAX_LISTS = 1_500_000
"""Within these bounds there are as many lists as user-item pairs."""
_LISTS_PER_BATCH = 10_000
_MAX_NEGATIVE_POOL = 1 << 22
_ODDS_SCALE = 16.0
"""Negatives are weighted so that an item's odds are so many times its share of the interactions."""
_ID_DROPOUT = 0.2
"""The share of lists that hide the item IDs, and likewise the history, so that attributes learn to stand alone."""
_ADAGRAD = Steps(rate=0.4, floor=0.1, l1=0.0, l21=0.0)
_ENTROPY_REWARD = 1.0
"""Rewarding the gates' entropy keeps regions from dying."""

# The initial weights.
_GATE_SCALE = 3.0
_EXPERT_SCALE = 4.0
_SVD_RANK = 48
_KMEANS_SAMPLE = 20_000
_KMEANS_ITERATIONS = 8


@dataclass(frozen=True)
class MLRSourceParams(Params):
    """The parameters of the source ``mlr``."""

    n_regions: int = parameter(64, minimum=1, maximum=256)
    """The number of experts, which is the length of a user's and an item's vector."""


@dataclass(frozen=True)
class MLRSource(InnerProductSource):
    """The weights of the gates and of the experts, with a column for each region.

    Both tables have a row for each item ID, one spare row, and then a row for each feature of the attributes. The spare
    row is the gates' intercept, and in the experts it stands for the ID of any item without interactions.
    """

    KIND: ClassVar[str] = "mlr"
    Params: ClassVar = MLRSourceParams
    READS_ATTRIBUTES: ClassVar[bool] = True
    FITS_ON_ONE_THREAD: ClassVar[bool] = True

    gates: Floats
    experts: Floats
    n_item_ids: int

    def __post_init__(self) -> None:
        tables = self.gates, self.experts
        if self.gates.shape[1:] != self.experts.shape[1:] or not all(
            table.ndim == 2 and table.dtype == np.float32 and len(table) > self.n_item_ids >= 0 for table in tables
        ):
            raise ValueError("the matcher's arrays do not fit together")

    @classmethod
    def title(cls) -> str:
        """Return the abbreviation in capitals."""
        return "MLR"

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: MLRSourceParams, seed: int, executor: Executor) -> Self:
        """Run one pass of AdaGrad over sampled lists."""
        n_items = items.rows.n_rows
        n_regions = params.n_regions
        rng = np.random.default_rng(seed)
        counts = np.bincount(users.histories.items, minlength=n_items)
        gates, experts = _initial_weights(users, items, counts, n_regions, rng)

        # Row i is item i with its ID, and row n_items + i is the same item without.
        item_rows = CsrMatrix.vstack(
            [expert_rows(items.rows, np.full(n_items, has_id), n_items) for has_id in (True, False)]
        )
        y = np.repeat(np.array([1, 0], np.float32), [_N_POSITIVES, _N_NEGATIVES])
        head = Head(n_regions, cascade=False, bias=False)
        settings = head, lanes(n_regions), _ADAGRAD, _ENTROPY_REWARD
        scratch = np.zeros((2, 2, 2 * n_regions), np.float32)

        def learn(lists: _Lists) -> None:
            learn_lists(lists.gate_rows, item_rows, lists.items, y, lists.weights, gates, experts, *settings, *scratch)

        # Learning has a thread of its own, so that the next lists are sampled meanwhile.
        list(Executor(1).stream(learn, _sample_lists(users, items, counts, rng)))
        return cls(gates=gates[:, :n_regions].copy(), experts=experts[:, :n_regions].copy(), n_item_ids=n_items)

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return self.n_item_ids

    def fits_attributes(self, n_user_features: int, n_item_features: int) -> bool:
        """Return whether the tables have a row for each feature."""
        first_row = self.n_items + 1
        return len(self.gates) == first_row + n_user_features and len(self.experts) == first_row + n_item_features

    def covers(self, users: UserBatch) -> Bools:
        """Return which users have a history, attributes, or items that have attributes."""
        return _has_gate_features(users) | (users.cached("mlr cold items", _cold_histories).lengths > 0)

    def user_vectors(self, users: UserBatch) -> Floats:
        """Return each user's softmax over the regions, or zeros for a user of whom nothing is known."""
        rows = gate_rows(users.histories, users.attributes, self.n_items)
        logits = DesignMatrix(rows, len(self.gates)).matmul(self.gates, Executor(1))
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        vectors: Floats = exponentials / exponentials.sum(axis=1, keepdims=True) * _has_gate_features(users)[:, None]

        # The gates know nothing of items that have only attributes, so a history of only those goes by their regions.
        cold = users.cached("mlr cold items", _cold_histories)
        if len(cold.items):
            regions = users.items.cached("mlr regions", self._item_regions)
            np.add.at(vectors, cold.users, regions[cold.items] / cold.lengths[cold.users, None])
        return vectors

    def item_vectors(self, items: Items) -> Floats:
        """Return each item's probability in each region."""
        rows = expert_rows(items.attributes.rows, items.is_known, self.n_items)
        return sigmoid(DesignMatrix(rows, len(self.experts)).matmul(self.experts, Executor(1)))

    def _item_regions(self, items: Items) -> Floats:
        """Return each item's distribution over the regions in which it is liked more than other items are."""
        probabilities = self._cached_item_vectors(items)
        lifts = (probabilities / probabilities[items.is_known].mean(axis=0)) ** 2
        return lifts / lifts.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]


def gate_rows(histories: UserHistories, attributes: CsrMatrix, n_items: int) -> CsrMatrix:
    """Return the features of users: their weighted history, an intercept and their attributes."""
    n_users = len(histories)
    intercept = CsrMatrix.from_fields(np.full((n_users, 1), n_items), np.ones(n_users, np.float32))
    return concatenate_entries([histories.weighted(_RECENCY_SCALE), intercept, attributes.shift_columns(n_items + 1)])


def expert_rows(attributes: CsrMatrix, has_id: Bools, n_items: int) -> CsrMatrix:
    """Return the features of items: their ID, or the spare row in its place, and their attributes."""
    ids = np.where(has_id, np.arange(len(has_id)), n_items)[:, None]
    return concatenate_entries(
        [CsrMatrix.from_fields(ids, np.ones(len(ids), np.float32)), attributes.shift_columns(n_items + 1)]
    )


def _has_gate_features(users: UserBatch) -> Bools:
    return users.has_history | (np.diff(users.attributes.starts) > 0)


def _cold_histories(users: UserBatch) -> UserHistories:
    """Return the items with attributes of those users who have touched no item that training knew."""
    histories = users.full_histories
    return histories.where(~users.has_history[histories.users] & users.items.has_attributes[histories.items])


class _Lists(NamedTuple):
    """A batch of training examples."""

    gate_rows: CsrMatrix
    items: Ints
    """``(n_lists, n_positives + n_negatives)``, with the positives first."""
    weights: Floats
    """The weight of each of `items` in the loss."""


def _sample_lists(users: Users, items: AttributeMatrix, counts: Ints, rng: np.random.Generator) -> Iterator[_Lists]:
    """Yield the training examples. A history has each item once, so the gates never see a list's positives."""
    histories = users.histories
    n_items = len(counts)
    n_lists = int(np.clip(len(histories.items), _MIN_LISTS, _MAX_LISTS))
    # Recent entries are sampled more often, and those of long histories less.
    all_points = _systematic_sample(histories.lengths[histories.users] ** -0.25 * 2**histories.moments, n_lists, rng)
    p_negative = counts**0.75 / np.sum(counts**0.75)
    negatives = _systematic_sample(p_negative, min(n_lists * _N_NEGATIVES, _MAX_NEGATIVE_POOL), rng)
    negative_weights = (_N_POSITIVES / (_ODDS_SCALE * _N_NEGATIVES * p_negative.clip(1e-12))).astype(np.float32)

    for points in np.array_split(all_points, -(-n_lists // _LISTS_PER_BATCH)):
        size = len(points)
        user = histories.users[points]
        before = histories.before(points, _ITEMS_BEFORE)
        n_after = np.minimum(histories.starts[user + 1] - points, _ITEMS_AFTER)[:, None]
        positives = histories.items[points[:, None] + rng.integers(n_after, size=(size, _N_POSITIVES))]
        listed = np.hstack([positives, rng.choice(negatives, (size, _N_NEGATIVES))]).astype(np.int32)
        weights = negative_weights[listed]
        weights[:, :_N_POSITIVES] = 1
        if items.n_features:
            listed[rng.random(size) < _ID_DROPOUT] += n_items
        if users.attributes.n_features:
            before = before.where((rng.random(size) >= _ID_DROPOUT)[before.users])
        rows = gate_rows(before, users.attributes.rows.take(user), n_items)
        yield _Lists(gate_rows=rows, items=listed, weights=weights)


def _systematic_sample(weights: Floats | Ints, size: int, rng: np.random.Generator) -> Ints:
    """Return `size` indexes in proportion to `weights`, in a random order."""
    ends = np.cumsum(weights, dtype=np.float64)
    return rng.permutation(np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size))


def _initial_weights(
    users: Users, items: AttributeMatrix, counts: Ints, n_regions: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return gates and experts whose regions are clusters of items. From a random start, a few would take every user.

    A row is padded to a multiple of 8, with room at its end for AdaGrad's summed squared gradients.
    """
    n_items = len(counts)
    width = n_regions // 8 * 8 + 8
    gates = aligned_zeros(n_items + 1 + users.attributes.n_features, width)
    experts = aligned_zeros(n_items + 1 + items.n_features, width)
    affinities = _cluster_affinities(users.histories, counts, n_regions, rng)
    gates[:n_items, :n_regions] = _GATE_SCALE * affinities

    odds = _ODDS_SCALE * np.append(counts + 1e-3, counts[counts > 0].mean()) / counts.sum()
    experts[: n_items + 1, :n_regions] = np.log(odds)[:, None]
    affinities *= _EXPERT_SCALE
    experts[:n_items, :n_regions] += affinities - np.log(np.exp(affinities).mean(axis=1, keepdims=True))
    return gates, experts


def _cluster_affinities(histories: UserHistories, counts: Ints, n_regions: int, rng: np.random.Generator) -> Floats:
    """Return ``(n_items, n_regions)``: how much nearer each item is to each cluster than to the others.

    The clusters come from spherical k-means on a truncated SVD. Rare items are shrunk towards 0.
    """
    from sklearn.utils.extmath import randomized_svd

    values = ((histories.lengths[histories.users] + 5.0) * (counts[histories.items] + 10.0)) ** -0.5
    matrix = histories.to_scipy(values, len(counts))
    with one_blas_thread():
        _, singular_values, axes = randomized_svd(matrix, _SVD_RANK + 1, n_iter=2, random_state=rng.integers(2**31))
        embeddings = _normalised((axes.T * singular_values)[:, 1:])  # The first axis is popularity.
        sample = embeddings[_systematic_sample(counts, _KMEANS_SAMPLE, rng)]
        centres = sample[:n_regions]
        for _ in range(_KMEANS_ITERATIONS):
            membership = np.eye(n_regions, dtype=np.float32)[(sample @ centres.T).argmax(axis=1)]
            centres = _normalised(membership.T @ sample)
        cosines = embeddings @ centres.T + rng.normal(0, 0.01, n_regions).astype(np.float32)
    shrinkage = counts / (counts + 5)
    return (cosines - cosines.mean(axis=1, keepdims=True)) * shrinkage[:, None]  # type: ignore[no-any-return]


def _normalised(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)  # type: ignore[no-any-return]
