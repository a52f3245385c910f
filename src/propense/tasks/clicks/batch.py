"""Training on rows in memory: split, encode, fit, grade on the test rows, then refit on all."""

from dataclasses import replace

import numpy as np

from propense.arrays import Ints
from propense.encoding.encoder import Counted, Encoder
from propense.encoding.feedback import FOLDS
from propense.metrics.grades import grade
from propense.models.mixture import Mixture
from propense.models.sample import Sample
from propense.partitions import Executor
from propense.progress import step
from propense.tasks.clicks.fitted import Fitted, Training, constant_log_odds, structure_of
from propense.tasks.clicks.holdout import latest_minute, lots_of, split
from propense.tasks.clicks.reading import NO_TIME, Impressions
from propense.tasks.clicks.schema import Schema
from propense.training.context import Context
from propense.training.learner import DENSE_RECIPES, fit, refit
from propense.training.settings import Learner

_RECIPES = {"auto": ("linear and trees", "lr", "fm", "mlr"), "gbdt": ("linear and trees",)}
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


def kept_rows(rows: Impressions, at: Ints, keep_negatives: float, seed: int) -> Ints:
    """Those of the rows `at` that down-sampling keeps: all clicks, and a share of the misses."""
    if keep_negatives == 1:
        return at
    chance = np.random.default_rng([seed, int(rows.groups[at[:1]].sum()) % 2**32]).random(len(at))
    return at[(rows.y[at] == 1) | (chance < keep_negatives)]  # type: ignore[no-any-return]


def train_in_memory(
    rows: Impressions, schema: Schema, learner: Learner, keep_negatives: float, executor: Executor
) -> Fitted:
    """Choices are made on the validation rows, and the test rows are read once."""
    seed, names = learner.seed, _RECIPES.get(learner.model, (learner.model,))
    parts = split(rows, seed, grouped=bool(schema.group))
    learning, everything = (
        rows.take(kept_rows(rows, at, keep_negatives, seed)) for at in (parts.train, np.arange(len(rows)))
    )
    forms = {
        "dense": any(name in DENSE_RECIPES for name in names),
        "sparse": not all(name in DENSE_RECIPES for name in names),
    }

    def counted(own: Impressions) -> Counted:
        return Counted(own.y, (lots_of(own.groups, seed, 1) * FOLDS).astype(np.int8))

    def prepare(own: Impressions) -> tuple[Encoder, Context, Sample]:
        step(f"Encoding {len(own):,} rows")
        hash_bits, cascade = int(learner.parameters.get("hash_bits", 0)), bool(learner.parameters.get("cascade"))
        encoder = Encoder.fit(schema.fields, own.raw, counted(own), crosses, hash_bits, sparse_feedback=cascade)
        context = Context(learner, executor, structure_of(encoder, learner), _DEFAULTS)
        return encoder, context, labelled(encoder, own, counted(own))

    def labelled(encoder: Encoder, own: Impressions, known: Counted | None = None) -> Sample:
        inputs = encoder.encode(own.raw, counted=known, **forms)
        # Held-out misses weigh what down-sampling would have left of them, so that all samples share one rate.
        return Sample(inputs.dense, inputs.sparse, y=own.y, weights=np.where(own.y + bool(known), 1.0, keep_negatives))

    step("Looking for combinations of columns")
    most = int(learner.parameters.get("crosses", _CROSSES))
    crosses = Encoder.useful_crosses(schema.fields, learning.raw, counted(learning), most, executor)
    encoder, context, sample = prepare(learning)
    chosen = fit(context, names, sample, labelled(encoder, rows.take(parts.valid)))

    step("Grading on the test rows")
    test, correction = rows.take(parts.test), float(np.log(keep_negatives))
    z = chosen.predictor.log_odds(labelled(encoder, test), executor) + correction
    grades = grade(
        test.y,
        z,
        constant_log_odds(rows.y[parts.train].sum(), len(parts.train), len(test)),
        test.groups,
        seed,
        executor,
    )

    encoder, context, sample = prepare(everything)
    predictor, _ = refit(context, chosen, sample)
    # Rows drawn within each label have exactly the table's rate, and tell the level better than rows learned by heart.
    # The rate of held-out groups is off by chance, and that of the latest rows by drift which the refit has absorbed.
    if parts.how == "row":
        predictor = replace(predictor, calibration=chosen.predictor.calibration)
    mixtures = [member for member in predictor.members if isinstance(member, Mixture) and member.head.regions]
    collapsed = sum(m.collapsed_regions(m.region_shares(sample.design, executor).mean(axis=0)) for m in mixtures)
    last = latest_minute(rows.minutes)
    training = Training(
        len(rows),
        int(rows.y.sum()),
        len(everything),
        None if last == NO_TIME else last,
        parts.how,
        False,
        collapsed,
        grades,
    )
    return Fitted(
        schema, learner, keep_negatives, encoder, predictor.shifted(correction), predictor.reads_sparse, training
    )
