"""Impressions as samples for the table learner, under an encoder that is fitted to the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense.clicks.holdout import group_uniforms
from propense.clicks.reading import Impressions
from propense.clicks.schema import Schema
from propense.clicks.state import structure_of
from propense.core.arrays import Floats
from propense.core.communicator import SINGLE_PROCESS, Communicator, ShardRouter
from propense.core.executor import Executor
from propense.core.progress import step
from propense.core.sharded_matrix import ShardedDesignMatrix
from propense.encoding.encoder import MOST_IDS, Encoder, LabelFolds
from propense.encoding.feature_names import FeatureNames
from propense.encoding.target_encoding import FOLDS
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.fit import Structure
from propense.training.config import LearnerConfig
from propense.training.context import FitContext
from propense.training.ensemble_fit import DENSE_RECIPES

RECIPES = {"auto": ("linear and trees", "lr", "fm", "mlr"), "gbdt": ("linear and trees",)}
_CROSSES, _TYPICAL_ROWS = 24, 98_000
_DEFAULTS = {
    "learning_rate": 0.06,
    "max_bin": 255,
    "extra_trees": False,
    "min_data_in_leaf": 15,
    "feature_fraction": 0.5,
    "num_leaves": 32,
    "max_depth": 8,
    "lambda_l2": 10.0,
    "dense_l2": 2000.0,
}


@dataclass(frozen=True)
class Encoded:
    """`dataset` holds the rows that `encoder` was fitted to."""

    encoder: Encoder
    dataset: Dataset
    router: ShardRouter

    @classmethod
    def fit(
        cls, rows: Impressions, schema: Schema, learner: LearnerConfig, recipes: tuple[str, ...],
        crosses: tuple[tuple[int, ...], ...] = (), team: Communicator = SINGLE_PROCESS, also: Sequence[Impressions] = (),
    ) -> "Encoded":  # fmt: skip
        """In the forms that `recipes` read. `also` are the rows that will be `held_out`."""
        step(f"Encoding {len(rows):,} rows")
        get, counted, is_dense = (
            learner.parameters.get,
            _counted(rows, learner.seed),
            [name in DENSE_RECIPES for name in recipes],
        )
        encoder = Encoder.fit(
            schema.fields, rows.raw, counted, crosses, int(get("hash_bits", 0)), sparse_feedback=bool(get("cascade")),
            most_ids=int(get("max_ids", MOST_IDS)), scaled_by=typical_rows(rows, learner.seed, team).raw, team=team,
            also=[own.raw for own in also],
        )  # fmt: skip
        routes = ShardRouter(team, encoder.keys)
        inputs = encoder.encode(rows.raw, dense=any(is_dense), sparse=not all(is_dense), counted=counted)
        return cls(encoder, _sample(inputs, rows, np.ones(len(rows)), routes), routes)

    def held_out(self, rows: Impressions, keep_negatives: float = 1.0) -> Dataset:
        """Misses weigh what down-sampling would have left of them, so that all samples share one rate."""
        inputs = self.encoder.encode(
            rows.raw, dense=self.dataset.dense is not None, sparse=self.dataset.sparse is not None
        )
        return _sample(inputs, rows, np.where(rows.y, 1.0, keep_negatives), self.router)

    def context(self, learner: LearnerConfig, executor: Executor) -> FitContext:
        """For one fit to `dataset`."""
        masks = *vars(structure_of(self.encoder, learner)).values(), self.encoder.combined_features
        *owned, combined = (None if own is None else self.router.push(own.astype(np.float32)) > 0 for own in masks)
        return FitContext(
            learner, executor, Structure(*owned), _DEFAULTS, FeatureNames(self.encoder).readable, combined
        )


def _sample(inputs: ModelInputs, rows: Impressions, weights: Floats, routes: ShardRouter) -> Dataset:
    sparse = None if inputs.sparse is None else ShardedDesignMatrix.of(inputs.sparse, routes)
    return Dataset(inputs.dense, sparse, y=rows.y, weights=weights, keys=rows.numbers)


def typical_rows(rows: Impressions, seed: int, team: Communicator) -> Impressions:
    """A sample in the table's order, which is the same whoever holds which rows."""
    if (size := team.allreduce(len(rows))) <= _TYPICAL_ROWS and team.size == 1:
        return rows
    own = rows.take(np.flatnonzero(group_uniforms(rows.numbers, seed, 6) < _TYPICAL_ROWS / size))
    drawn = Impressions.join(team.allgather(own.with_sides(()))).with_sides(rows.raw.sides)
    return drawn.take(np.argsort(drawn.numbers, kind="stable"))


def useful_crosses(
    rows: Impressions, schema: Schema, learner: LearnerConfig, executor: Executor
) -> tuple[tuple[int, ...], ...]:
    """A lone tree reads none, since its rules are for people."""
    step("Looking for combinations of columns")
    most = int(learner.parameters.get("crosses", _CROSSES)) * (learner.model != "tree")
    return Encoder.useful_crosses(schema.fields, rows.raw, _counted(rows, learner.seed), most, executor)


def _counted(rows: Impressions, seed: int) -> LabelFolds:
    return LabelFolds(rows.y, (group_uniforms(rows.groups, seed, 1) * FOLDS).astype(np.int8), rows.groups)
