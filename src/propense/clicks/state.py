"""The state of a trained click model, which is what its model file holds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from propense.clicks.schema import Schema
from propense.core.arrays import Bools, Floats, Ints
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.encoding.encoder import Encoder
from propense.encoding.feature_names import FeatureNames
from propense.encoding.fields import POSITION, USER, Field
from propense.encoding.layout import NO_COLUMNS
from propense.encoding.raw import RawFeatures, fingerprints_of
from propense.health.findings import Health
from propense.io.account import InputAccount
from propense.learners.attributions import Attributions
from propense.learners.dataset import ModelInputs
from propense.learners.mlr.fit import Structure
from propense.learners.protocol import OnlineModel
from propense.metrics.evaluation import Metrics, evaluate_probabilities
from propense.metrics.losses import logit
from propense.metrics.scorecard import Outcomes
from propense.training.config import LearnerConfig
from propense.training.ensemble import CalibratedEnsemble

_MAX_JOINED_ENTRIES = 4_000_000
"""Attributions copy a side table's lists into each row. To bound memory, they take about so many entries at a time."""


@dataclass(frozen=True)
class ClickTrainingInfo:
    """What was read, and how the model did on the test rows before it learned from them."""

    rows: int
    """The impressions that the rows stand for. `clicks` and `rows_used` are weighted too."""
    clicks: int
    rows_used: int
    """The rows that were learned from, after any sampling and down-sampling."""
    last_minute: int | None
    """The time of the latest rows, if the table has times."""
    split: str
    """How rows were held out: by ``time``, ``group`` or ``row``."""
    is_streamed: bool
    collapsed_regions: int
    test: Metrics | None
    """None if a stream had too few rows to test on."""
    validation_rows: int = 0
    """The rows of the user's validation table, if there was one. `split` is then that of the test rows alone."""


@dataclass(frozen=True)
class ClickState:
    """A click model. It holds hashes of IDs, and no rows."""

    schema: Schema
    learner: LearnerConfig
    keep_negatives: float
    """The share of the misses that it learns from. The ensemble's calibration corrects for that."""
    encoder: Encoder
    ensemble: CalibratedEnsemble
    has_optimiser_state: bool
    """Whether the online solver can go on from here."""
    mean_attributions: tuple[float, ...]
    """Each column's mean attribution, which reasons are measured from."""
    training: ClickTrainingInfo
    health: Health
    tables: Mapping[str, pl.DataFrame]
    """The tables of the report, by name."""
    accounts: tuple[InputAccount, ...] = ()
    """How the table that it last learned from was read, and then how its side tables were."""

    def __post_init__(self) -> None:
        # Scoring no rows raises an error if a member does not fit the encoder, as in a damaged file.
        n_dense = len(self.feature_names.dense)
        dense = np.zeros((n_dense if self.ensemble.reads_dense else 0, 0), np.float32)
        no_rows = ModelInputs(dense, DesignMatrix(CsrMatrix.empty(0), self.encoder.n_features))
        for member in self.ensemble.members:
            member.decision_function(no_rows, Executor(1))

    @cached_property
    def feature_names(self) -> FeatureNames:
        """The names of the encoder's features, and the columns that they come from."""
        return FeatureNames(self.encoder)

    def encode(self, raw: RawFeatures, common: frozenset[str] = NO_COLUMNS) -> ModelInputs:
        """Encode rows in the forms that the ensemble reads. The `common` columns are equal in all rows."""
        ensemble = self.ensemble
        return self.encoder.encode(raw, dense=ensemble.reads_dense, sparse=ensemble.reads_sparse, common=common)

    def log_odds(self, raw: RawFeatures, executor: Executor) -> Floats:
        """Return each row's calibrated log-odds of a click."""
        return self.ensemble.decision_function(self.encode(raw), executor)

    def attributions(self, raw: RawFeatures) -> Attributions:
        """Return what each column of `feature_names` adds to each row's log-odds, against the average training row."""
        names = self.feature_names
        by_batch = [self.ensemble.attributions(self.encode(batch), names.groups(batch)) for batch in _batches(raw)]
        values = np.concatenate([names.by_column(attributions.values) for attributions in by_batch])
        return Attributions(base=by_batch[0].base, values=values).centred(self.mean_attributions)

    def count_unseen(self, raw: RawFeatures) -> Ints:
        """Count, for each ID field of the main table, the rows whose ID training never had."""
        counts: Ints = np.count_nonzero(self.encoder.is_unseen(raw.main.ids, self._is_learned), axis=0)
        return counts

    def has_seen(self, field: Field, values: Sequence[str]) -> Bools:
        """Return for each of `values` whether training had it as an ID of `field`."""
        return ~self.encoder.is_unseen(fingerprints_of(pl.Series(values, dtype=pl.String), field), self._is_learned)

    @cached_property
    def _is_learned(self) -> Bools | None:
        """Which sparse features a streamed model has met. None for other models, whose encoder knows that."""
        member = self.ensemble.members[0]
        if isinstance(member, OnlineModel) and not self.encoder.counters:
            return member.learned_features()
        return None


def _batches(raw: RawFeatures) -> Iterable[RawFeatures]:
    """Cut rows into batches that each link to about `_MAX_JOINED_ENTRIES` entries of the side tables' lists."""
    n_entries = np.zeros(len(raw), np.int64)
    for side, side_rows in zip(raw.sides, raw.links.T, strict=True):
        for lists in side.lists:
            n_entries += lists.starts[side_rows + 1] - lists.starts[side_rows]
    cuts = np.flatnonzero(np.diff(n_entries.cumsum() // _MAX_JOINED_ENTRIES)) + 1
    if not len(cuts):
        return [raw]
    return map(raw.take, np.split(np.arange(len(raw)), cuts))


def feature_structure(encoder: Encoder, config: LearnerConfig) -> Structure:
    """Return which sparse features go where in LR and MLR.

    Positions go to the bias, user features to the gates if the structure prior is on, and any target encodings to the
    cascade alone.
    """
    has_positions = any(field.role == POSITION for field in encoder.fields)
    target_encoded = encoder.target_encoded_features if encoder.sparse_target_encoding else None
    return Structure(
        gates=encoder.features_of(USER) if config.parameters.get("structure") else None,
        bias=encoder.features_of(POSITION) if has_positions else None,
        cascade=target_encoded,
        cascade_only=target_encoded,
    )


def evaluate_clicks(
    y: Floats,
    log_odds: Floats,
    weights: Floats,
    groups: Ints,
    users: Ints,
    training_clicks: float,
    training_rows: float,
    seed: int,
    executor: Executor,
) -> Metrics:
    """Evaluate predictions against a baseline that gives every row the click rate of training.

    Args:
        y: The labels.
        log_odds: The predictions.
        weights: How many impressions each row stands for.
        groups: Each row's group. The bootstrap of the intervals resamples whole groups.
        users: Each row's user, for the per-user AUC.
        training_clicks: The number of clicks in training.
        training_rows: The number of impressions in training.
        seed: The seed of the bootstrap.
        executor: Runs the bootstrap.
    """
    rate = (training_clicks + 0.5) / (training_rows + 1)  # Smoothing keeps its log-odds finite.
    baseline = logit(np.full(len(y), rate))
    return evaluate_probabilities(Outcomes(y, groups, users, rate, weights), log_odds, baseline, seed, executor)
