"""Encodes impressions as datasets for the learners, and says which learners and parameters the click task has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from propense.clicks.data.reading import Impressions
from propense.clicks.fitting.feature_search import find_crosses, labels_of, shared_sample
from propense.clicks.schema import Schema
from propense.clicks.state import feature_structure
from propense.core.arrays import Bools, Floats
from propense.core.communicator import SINGLE_PROCESS, Communicator, ShardRouter
from propense.core.executor import Executor
from propense.core.progress import step
from propense.core.sharded_matrix import ShardedDesignMatrix
from propense.encoding.counting import Timeline
from propense.encoding.crosses import NO_CROSSES, Crosses
from propense.encoding.encoder import Encoder
from propense.encoding.feature_names import FeatureNames
from propense.encoding.fitting import MAX_IDS, EncoderFit
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.fit import Structure
from propense.learners.params import ParameterSpec, Params, parameter
from propense.learners.protocol import OnlineLearner
from propense.learners.registry import get_learner
from propense.training.config import LearnerConfig, TaskLearners
from propense.training.context import FitContext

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
    """The most combinations of columns by their click rates. Trees get two thirds as many again."""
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
class EncodingPlan:
    """What is settled before an encoder is fitted."""

    start: Encoder
    """It has the numbers' scales and the crosses."""
    forms: frozenset[str]
    """Those of ``dense`` and ``sparse`` that the learners read."""
    max_ids: int
    seed: int

    @classmethod
    def of(
        cls, sample: Impressions, schema: Schema, config: LearnerConfig, learner_names: Sequence[str], crosses: Crosses
    ) -> "EncodingPlan":
        """Fit the scales to a `sample` of the training rows."""
        params = EncodingParams.of(config.parameters)
        start = replace(
            Encoder.hashing(schema.fields, sample.raw, params.hash_bits or 0),
            crosses=crosses.columns,
            n_sparse_crosses=crosses.n_sparse,
            sparse_target_encoding=bool(params.cascade),
        )
        forms = frozenset(get_learner(name).INPUTS for name in learner_names)
        return cls(start=start, forms=forms, max_ids=params.max_ids, seed=config.seed)

    def first_pass(
        self,
        blocks: Iterable[Impressions],
        timeline: Timeline | None,
        communicator: Communicator = SINGLE_PROCESS,
        held_out: Sequence[Impressions] = (),
    ) -> EncoderFit:
        """Count the training rows, and settle the vocabulary. See `EncoderFit`."""
        return EncoderFit(
            self.start,
            ((rows.raw, rows.y, rows.weights) for rows in blocks),
            period=timeline.period if timeline else None,
            dense="dense" in self.forms,
            sparse="sparse" in self.forms,
            max_ids=self.max_ids,
            communicator=communicator,
            held_out=[rows.raw for rows in held_out],
        )


@dataclass(frozen=True)
class EncodedRows:
    """An encoder, and the training rows that it was fitted to."""

    encoder: Encoder
    dataset: Dataset
    router: ShardRouter
    """Carries values between the features that this worker uses and the workers that hold their weights."""
    forms: frozenset[str]
    """Those of ``dense`` and ``sparse`` that the learners read."""

    @classmethod
    def fit(
        cls,
        rows: Impressions,
        schema: Schema,
        config: LearnerConfig,
        learner_names: tuple[str, ...],
        crosses: Crosses = NO_CROSSES,
        timeline: Timeline | None = None,
        communicator: Communicator = SINGLE_PROCESS,
        held_out: Sequence[Impressions] = (),
    ) -> "EncodedRows":
        """Fit an encoder to training rows, and encode each without its own label.

        Args:
            rows: The training rows, or this worker's shard of them.
            schema: The table's columns.
            config: The source of the seed and of the `EncodingParams`.
            learner_names: The learners that will read the rows. They decide between the dense form, the sparse or both.
            crosses: The combinations of columns, from `select_crosses`.
            timeline: Given if the statistics are to come from earlier periods, and not from other folds.
            communicator: The workers over whose rows the statistics are counted.
            held_out: The rows that this worker will encode later. On a cluster, it needs their IDs too.
        """
        step(f"Encoding {len(rows):,} rows")
        sample = shared_sample(rows, schema, config.seed, communicator)
        plan = EncodingPlan.of(sample, schema, config, learner_names, crosses)
        fit = plan.first_pass([rows], timeline, communicator, held_out)
        inputs = fit.encode(rows.raw, labels_of(rows, timeline, config.seed))
        encoder = fit.finished()
        router = ShardRouter(communicator, encoder.keys)
        return cls(
            encoder=encoder, dataset=_dataset(inputs, rows, rows.weights, router), router=router, forms=plan.forms
        )

    def transform(self, rows: Impressions, keep_negatives: float = 1.0) -> Dataset:
        """Encode rows that the encoder was not fitted to, in the forms that the learners read.

        Misses get the weight `keep_negatives`, so that the click rate is that of the down-sampled training rows.
        """
        inputs = self.encoder.encode(rows.raw, dense="dense" in self.forms, sparse="sparse" in self.forms)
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
    sample: Impressions,
    schema: Schema,
    config: LearnerConfig,
    learner_names: Sequence[str],
    timeline: Timeline | None,
    executor: Executor,
) -> Crosses:
    """Choose feature crosses on a sample of the training rows. A lone tree gets none, since people read its rules."""
    max_crosses = 0 if config.gives_rules else int(EncodingParams.of(config.parameters).crosses)
    for_trees = any(get_learner(name).INPUTS == "dense" for name in learner_names)
    return find_crosses(sample, schema, timeline, max_crosses, config.seed, executor, for_trees=for_trees)


def _dataset(inputs: ModelInputs, rows: Impressions, weights: Floats, router: ShardRouter) -> Dataset:
    sparse = None if inputs.sparse is None else ShardedDesignMatrix.of(inputs.sparse, router)
    return Dataset(inputs.dense, sparse, y=rows.y, weights=weights, keys=rows.row_numbers)
