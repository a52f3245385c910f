"""Impressions as samples for the table learner, under an encoder that is fitted to the training rows."""

from dataclasses import dataclass

import numpy as np

from propense.encoding.encoder import Counted, Encoder
from propense.encoding.feedback import FOLDS
from propense.encoding.legend import Legend
from propense.models.sample import Sample
from propense.partitions import Executor
from propense.progress import step
from propense.tasks.clicks.fitted import structure_of
from propense.tasks.clicks.holdout import lots_of
from propense.tasks.clicks.reading import Impressions
from propense.tasks.clicks.schema import Schema
from propense.training.context import Context
from propense.training.learner import DENSE_RECIPES
from propense.training.settings import Learner

RECIPES = {"auto": ("linear and trees", "lr", "fm", "mlr"), "gbdt": ("linear and trees",)}
_CROSSES = 24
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
    """`sample` holds the rows that `encoder` was fitted to."""

    encoder: Encoder
    sample: Sample

    @classmethod
    def fit(
        cls, rows: Impressions, schema: Schema, learner: Learner, recipes: tuple[str, ...],
        crosses: tuple[tuple[int, ...], ...] = (),
    ) -> "Encoded":  # fmt: skip
        """In the forms that `recipes` read."""
        step(f"Encoding {len(rows):,} rows")
        hash_bits, cascade = int(learner.parameters.get("hash_bits", 0)), bool(learner.parameters.get("cascade"))
        counted, is_dense = _counted(rows, learner.seed), [name in DENSE_RECIPES for name in recipes]
        encoder = Encoder.fit(schema.fields, rows.raw, counted, crosses, hash_bits, sparse_feedback=cascade)
        inputs = encoder.encode(rows.raw, dense=any(is_dense), sparse=not all(is_dense), counted=counted)
        return cls(encoder, Sample(inputs.dense, inputs.sparse, y=rows.y, weights=np.ones(len(rows))))

    def held_out(self, rows: Impressions, keep_negatives: float = 1.0) -> Sample:
        """Misses weigh what down-sampling would have left of them, so that all samples share one rate."""
        inputs = self.encoder.encode(
            rows.raw, dense=self.sample.dense is not None, sparse=self.sample.sparse is not None
        )
        return Sample(inputs.dense, inputs.sparse, y=rows.y, weights=np.where(rows.y, 1.0, keep_negatives))

    def context(self, learner: Learner, executor: Executor) -> Context:
        """For one fit to `sample`."""
        return Context(learner, executor, structure_of(self.encoder, learner), _DEFAULTS, Legend(self.encoder).readable)


def useful_crosses(
    rows: Impressions, schema: Schema, learner: Learner, executor: Executor
) -> tuple[tuple[int, ...], ...]:
    """A lone tree reads none, since its rules are for people."""
    step("Looking for combinations of columns")
    most = int(learner.parameters.get("crosses", _CROSSES)) * (learner.model != "tree")
    return Encoder.useful_crosses(schema.fields, rows.raw, _counted(rows, learner.seed), most, executor)


def _counted(rows: Impressions, seed: int) -> Counted:
    return Counted(rows.y, (lots_of(rows.groups, seed, 1) * FOLDS).astype(np.int8), rows.groups)
