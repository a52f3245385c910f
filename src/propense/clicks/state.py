"""What training on clicks leaves behind, and so what a model file holds."""

from collections.abc import Mapping, Sequence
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

_MOST_JOINED_ENTRIES = 4_000_000
"""Reasons write out a side table's lists for each row, and so take only about this many entries at a time."""


@dataclass(frozen=True)
class ClickTrainingInfo:
    """What was read, and how the model did on the test rows before it learned from them."""

    rows: int
    clicks: int
    rows_used: int
    last_minute: int | None
    split: str
    """By ``time``, ``group`` or ``row``."""
    is_streamed: bool
    collapsed_regions: int
    test: Metrics | None


@dataclass(frozen=True)
class ClickState:
    """A click model. It holds hashes of IDs, and no rows."""

    schema: Schema
    learner: LearnerConfig
    keep_negatives: float
    encoder: Encoder
    ensemble: CalibratedEnsemble
    has_state: bool
    """Whether the online solver can go on from here."""
    mean_attributions: tuple[float, ...]
    """Each column's mean contribution, which reasons are measured from."""
    training: ClickTrainingInfo
    health: Health
    tables: Mapping[str, pl.DataFrame]
    accounts: tuple[InputAccount, ...] = ()
    """Of the table that it last learned from, and then of its side tables."""

    def __post_init__(self) -> None:
        dense = np.zeros((len(self.feature_names.dense) * self.ensemble.reads_dense, 0), np.float32)
        nothing = ModelInputs(dense, DesignMatrix(CsrMatrix.empty(0), self.encoder.n_features))
        for member in self.ensemble.members:
            member.decision_function(nothing, Executor(1))  # It raises if the parts do not fit.

    def inputs(self, raw: RawFeatures, common: frozenset[str] = NO_COLUMNS) -> ModelInputs:
        """What the predictor reads."""
        predictor = self.ensemble
        return self.encoder.encode(raw, dense=predictor.reads_dense, sparse=predictor.reads_sparse, common=common)

    def log_odds(self, raw: RawFeatures, executor: Executor) -> Floats:
        """Each row's log-odds of a click."""
        return self.ensemble.decision_function(self.inputs(raw), executor)

    def attributions(self, raw: RawFeatures) -> Attributions:
        """What each of `feature_names`'s columns adds to them, against the average row of training."""
        entries = np.zeros(len(raw), np.int64)
        for side, rows in zip(raw.sides, raw.links.T, strict=True):
            for block in side.lists:
                entries += block.starts[rows + 1] - block.starts[rows]
        cuts = np.flatnonzero(np.diff(entries.cumsum() // _MOST_JOINED_ENTRIES)) + 1
        pieces = map(raw.take, np.split(np.arange(len(raw)), cuts)) if len(cuts) else [raw]
        parts = [self.ensemble.attributions(self.inputs(piece), self.feature_names.groups(piece)) for piece in pieces]
        values = np.concatenate([self.feature_names.by_column(part.values) for part in parts])
        return Attributions(parts[0].base, values).centred(self.mean_attributions)

    @cached_property
    def feature_names(self) -> FeatureNames:
        """Of the encoder."""
        return FeatureNames(self.encoder)

    def unseen(self, raw: RawFeatures) -> Ints:
        """For each own ID field, how many rows have an ID that was not learned."""
        return np.count_nonzero(self.encoder.is_unseen(raw.main.ids, self._is_learned), axis=0)  # type: ignore[no-any-return]

    def has_seen(self, field: Field, values: Sequence[str]) -> Bools:
        """Return for each of `values` whether training had it as an ID of `field`."""
        return ~self.encoder.is_unseen(fingerprints_of(pl.Series(values, dtype=pl.String), field), self._is_learned)

    @cached_property
    def _is_learned(self) -> Bools | None:
        member = self.ensemble.members[0]
        if isinstance(member, OnlineModel) and not self.encoder.target_encoder:
            return member.learned_features()
        return None


def structure_of(encoder: Encoder, learner: LearnerConfig) -> Structure:
    """Positions are the bias, user features the gates if the prior is on, and feedback the cascade."""
    roles = {field.role for field in encoder.fields}
    gates = encoder.features_of(USER) if learner.parameters.get("structure") else None
    feedback = encoder.target_encoded_features if encoder.sparse_target_encoding else None
    return Structure(gates, encoder.features_of(POSITION) if POSITION in roles else None, feedback, feedback)


def evaluate_clicks(
    y: Floats, z: Floats, groups: Ints, users: Ints, clicks: float, rows: float, seed: int, executor: Executor
) -> Metrics:
    """Beside the rate of training, which had `clicks` in `rows`."""
    rate = (clicks + 0.5) / (rows + 1)
    return evaluate_probabilities(Outcomes(y, groups, users, rate), z, logit(np.full(len(y), rate)), seed, executor)
