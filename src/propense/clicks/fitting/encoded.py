"""Encodes impressions as datasets for the learners, and says which learners and parameters the click task has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from propense.clicks.data.holdout import group_uniforms
from propense.clicks.data.reading import Impressions
from propense.clicks.schema import Schema
from propense.clicks.state import feature_structure
from propense.core.arrays import Bools, Floats
from propense.core.communicator import SINGLE_PROCESS, Communicator, ShardRouter
from propense.core.executor import Executor
from propense.core.progress import step
from propense.core.sharded_matrix import ShardedDesignMatrix
from propense.encoding.encoder import MAX_IDS, Encoder
from propense.encoding.feature_names import FeatureNames
from propense.encoding.statistics import LabelFolds
from propense.encoding.target_encoding import FOLDS
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.fit import Structure
from propense.learners.params import ParameterSpec, Params, parameter
from propense.learners.protocol import OnlineLearner
from propense.learners.registry import get_learner
from propense.training.config import LearnerConfig, TaskLearners
from propense.training.context import FitContext

Crosses: TypeAlias = tuple[tuple[int, ...], ...]
"""Feature crosses, each as the indices of the ID columns that it combines."""

_SHARED_SAMPLE_ROWS = 98_000
"""The crosses are chosen, and the numbers' scales fitted, on about so many rows. That bounds the cost of both."""
_FOLD_STREAM = 1
_SHARED_SAMPLE_STREAM = 6
"""The streams of `group_uniforms` for the folds of the target encoding, and for that sample."""
_LEARNER_DEFAULTS = {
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
"""The defaults that take the place of the learners' in this task."""


@dataclass(frozen=True)
class EncodingParams(Params):
    """The parameters of the features, which all learners of a click model share."""

    hash_bits: int | None = parameter(None, minimum=8, maximum=28)
    """IDs are hashed into 2 to this power of features. By default, only those of a stream are hashed."""
    max_ids: int = parameter(MAX_IDS, minimum=1, solver="lbfgs")
    """The most IDs in the vocabulary."""
    crosses: int = parameter(24, maximum=200, solver="lbfgs")
    """The most combinations of columns."""
    cascade: bool = False
    """Whether target encodings are sparse features too. MLR passes them through a first LR."""


class _ClickLearners(TaskLearners):
    """Narrows ``auto`` to what the online solver can train, and adds the parameters of the encoding."""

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
class EncodedRows:
    """An encoder, and the training rows that it was fitted to."""

    encoder: Encoder
    dataset: Dataset
    router: ShardRouter
    """Carries values between the features that this worker uses and the workers that hold their weights."""

    @classmethod
    def fit(
        cls,
        rows: Impressions,
        schema: Schema,
        config: LearnerConfig,
        learner_names: tuple[str, ...],
        crosses: Crosses = (),
        communicator: Communicator = SINGLE_PROCESS,
        held_out: Sequence[Impressions] = (),
    ) -> "EncodedRows":
        """Fit an encoder to training rows, and encode them with out-of-fold statistics.

        Args:
            rows: The training rows, or this worker's shard of them.
            schema: The table's columns.
            config: The source of the seed and of the `EncodingParams`.
            learner_names: The learners that will read the rows. They decide between the dense form, the sparse or both.
            crosses: The combinations of columns, from `select_crosses`.
            communicator: The workers over whose rows the statistics are counted.
            held_out: The rows that this worker will encode later. On a cluster, it needs their IDs too.
        """
        step(f"Encoding {len(rows):,} rows")
        params = EncodingParams.of(config.parameters)
        label_folds = _label_folds(rows, config.seed)
        encoder = Encoder.fit(
            schema.fields,
            rows.raw,
            training=label_folds,
            crosses=crosses,
            hash_bits=params.hash_bits or 0,
            sparse_target_encoding=bool(params.cascade),
            max_ids=params.max_ids,
            scaled_by=_shared_sample(rows, config.seed, communicator).raw,
            communicator=communicator,
            held_out=[subset.raw for subset in held_out],
        )
        router = ShardRouter(communicator, encoder.keys)
        forms = {get_learner(name).INPUTS for name in learner_names}
        inputs = encoder.encode(rows.raw, dense="dense" in forms, sparse="sparse" in forms, training=label_folds)
        return cls(encoder=encoder, dataset=_dataset(inputs, rows, rows.weights, router), router=router)

    def transform(self, rows: Impressions, keep_negatives: float = 1.0) -> Dataset:
        """Encode rows that the encoder was not fitted to, in the forms that `dataset` has.

        Misses get the weight `keep_negatives`, so that the click rate is that of the down-sampled training rows.
        """
        inputs = self.encoder.encode(
            rows.raw, dense=self.dataset.dense is not None, sparse=self.dataset.sparse is not None
        )
        return _dataset(inputs, rows, rows.weights * np.where(rows.y, 1.0, keep_negatives), self.router)

    def fit_context(self, config: LearnerConfig, executor: Executor) -> FitContext:
        """Return a new context for fitting learners to `dataset`."""
        structure = feature_structure(self.encoder, config)
        return FitContext(
            config,
            executor,
            structure=Structure(
                gates=self._sharded(structure.gates),
                bias=self._sharded(structure.bias),
                cascade=self._sharded(structure.cascade),
                cascade_only=self._sharded(structure.cascade_only),
            ),
            defaults=_LEARNER_DEFAULTS,
            fixed=CLICK_LEARNERS.fixed,
            readable=FeatureNames(self.encoder).readable,
            crossed=self._sharded(self.encoder.combined_features),
        )

    def _sharded(self, mask: Bools | None) -> Bools | None:
        """Turn a mask over the features that this worker uses into one over those whose weights it holds."""
        if mask is None:
            return None
        return self.router.push(mask.astype(np.float32)) > 0


def select_crosses(
    rows: Impressions,
    schema: Schema,
    config: LearnerConfig,
    executor: Executor,
    communicator: Communicator = SINGLE_PROCESS,
) -> Crosses:
    """Choose feature crosses on a sample of the training rows. A lone tree gets none, since people read its rules."""
    sample = _shared_sample(rows, config.seed, communicator)
    step("Looking for combinations of columns")
    max_crosses = 0 if config.gives_rules else int(EncodingParams.of(config.parameters).crosses)
    return Encoder.useful_crosses(schema.fields, sample.raw, _label_folds(sample, config.seed), max_crosses, executor)


def _dataset(inputs: ModelInputs, rows: Impressions, weights: Floats, router: ShardRouter) -> Dataset:
    sparse = None if inputs.sparse is None else ShardedDesignMatrix.of(inputs.sparse, router)
    return Dataset(inputs.dense, sparse, y=rows.y, weights=weights, keys=rows.row_numbers)


def _shared_sample(rows: Impressions, seed: int, communicator: Communicator) -> Impressions:
    """Return a sample of all workers' rows, in the table's order. It is the same however the rows are sharded."""
    n_rows = communicator.allreduce(len(rows))
    if n_rows <= _SHARED_SAMPLE_ROWS and communicator.size == 1:
        return rows
    uniforms = group_uniforms(rows.row_numbers, seed, _SHARED_SAMPLE_STREAM)
    local = rows.take(np.flatnonzero(uniforms < _SHARED_SAMPLE_ROWS / n_rows))
    sample = Impressions.concatenate(communicator.allgather(local.with_sides(()))).with_sides(rows.raw.sides)
    return sample.take(np.argsort(sample.row_numbers, kind="stable"))


def _label_folds(rows: Impressions, seed: int) -> LabelFolds:
    """Return the labels, with a random fold of the target encoding for each group."""
    folds = (group_uniforms(rows.groups, seed, _FOLD_STREAM) * FOLDS).astype(np.int8)
    return LabelFolds(y=rows.y, folds=folds, groups=rows.groups)
