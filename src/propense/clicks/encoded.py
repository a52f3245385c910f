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
from propense.learners.params import ParameterSpec, Params, parameter
from propense.learners.protocol import OnlineLearner
from propense.learners.registry import get_learner
from propense.training.config import LearnerConfig, TaskLearners
from propense.training.context import FitContext

_TYPICAL_ROWS = 98_000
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
class EncodingParams(Params):
    """The parameters of the features, which all learners of a click model share."""

    hash_bits: int | None = parameter(None, least=8, most=28)
    """IDs are hashed into 2 to this power of features. By default, only those of a stream are hashed."""
    max_ids: int = parameter(MOST_IDS, least=1, solver="lbfgs")
    """The most IDs in the vocabulary."""
    crosses: int = parameter(24, most=200, solver="lbfgs")
    """The most combinations of columns."""
    cascade: bool = False
    """Whether target encodings are sparse features too. MLR passes them through a first LR."""


class _ClickLearners(TaskLearners):
    def learner_names(self, config: LearnerConfig) -> tuple[str, ...]:
        names = super().learner_names(config)
        if config.model == "auto" and config.solver == "online":
            return tuple(name for name in names if isinstance(get_learner(name), OnlineLearner))
        return names

    def task_parameters(self, config: LearnerConfig) -> list[ParameterSpec]:
        specs = dict(EncodingParams.specs())
        if config.parameters.get("hash_bits") and config.solver != "online":
            del specs["max_ids"]  # Hashed IDs have no vocabulary.
        if config.gives_rules and config.parameters.get("crosses") != 0:
            del specs["crosses"]  # A lone tree reads none.
        if all(get_learner(name).INPUTS == "dense" for name in self.learner_names(config)):
            del specs["cascade"]
        return list(specs.values())


CLICK_LEARNERS = _ClickLearners(
    variants={"auto": ("linear and trees", "lr", "fm", "mlr"), "gbdt": ("linear and trees",)},
    # In this task `l2` is the ridge of sparse features, whose scale is quite another.
    fixed={"linear and trees": ("l2",)},
)


@dataclass(frozen=True)
class Encoded:
    """`dataset` holds the rows that `encoder` was fitted to."""

    encoder: Encoder
    dataset: Dataset
    router: ShardRouter

    @classmethod
    def fit(
        cls,
        rows: Impressions,
        schema: Schema,
        learner: LearnerConfig,
        learner_names: tuple[str, ...],
        crosses: tuple[tuple[int, ...], ...] = (),
        team: Communicator = SINGLE_PROCESS,
        also: Sequence[Impressions] = (),
    ) -> "Encoded":
        """In the forms that those learners read. `also` are the rows that will be `held_out`."""
        step(f"Encoding {len(rows):,} rows")
        params = EncodingParams.of(learner.parameters)
        counted = _counted(rows, learner.seed)
        is_dense = [get_learner(name).INPUTS == "dense" for name in learner_names]
        encoder = Encoder.fit(
            schema.fields, rows.raw, counted, crosses, params.hash_bits or 0, sparse_feedback=bool(params.cascade),
            most_ids=params.max_ids, scaled_by=typical_rows(rows, learner.seed, team).raw, team=team,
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
            learner,
            executor,
            structure=Structure(*owned),
            defaults=_DEFAULTS,
            fixed=CLICK_LEARNERS.fixed,
            readable=FeatureNames(self.encoder).readable,
            crossed=combined,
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
    most = 0 if learner.gives_rules else int(EncodingParams.of(learner.parameters).crosses)
    return Encoder.useful_crosses(schema.fields, rows.raw, _counted(rows, learner.seed), most, executor)


def _counted(rows: Impressions, seed: int) -> LabelFolds:
    return LabelFolds(rows.y, (group_uniforms(rows.groups, seed, 1) * FOLDS).astype(np.int8), rows.groups)
