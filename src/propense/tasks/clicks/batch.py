"""Training on rows in memory: split, encode, fit, grade on the test rows, then refit on all."""

from dataclasses import replace

import numpy as np

from propense.arrays import Ints
from propense.encoding.legend import Legend
from propense.models.mixture import Mixture
from propense.partitions import Executor
from propense.progress import step
from propense.tasks.clicks.encoded import RECIPES, Encoded, useful_crosses
from propense.tasks.clicks.fitted import Fitted, Training, graded
from propense.tasks.clicks.health import Study
from propense.tasks.clicks.holdout import latest_minute, split
from propense.tasks.clicks.portrait import portray
from propense.tasks.clicks.reading import NO_TIME, Impressions
from propense.tasks.clicks.schema import Schema
from propense.training import insights
from propense.training.learner import fit, refit
from propense.training.settings import Learner


def kept_rows(rows: Impressions, at: Ints, keep_negatives: float, seed: int) -> Ints:
    """Those of the rows `at` that down-sampling keeps: all clicks, and a share of the misses."""
    if keep_negatives == 1:
        return at
    chance = np.random.default_rng([seed, int(rows.groups[at[:1]].sum()) % 2**32]).random(len(at))
    return at[(rows.y[at] == 1) | (chance < keep_negatives)]  # type: ignore[no-any-return]


def train_in_memory(
    rows: Impressions, schema: Schema, study: Study, learner: Learner, keep_negatives: float, executor: Executor
) -> Fitted:
    """Choices are made on the validation rows, and the test rows are read once."""
    seed, recipes = learner.seed, learner.recipes(RECIPES)
    parts = split(rows, seed, grouped=bool(schema.group))
    learning, everything = (
        rows.take(kept_rows(rows, at, keep_negatives, seed)) for at in (parts.train, np.arange(len(rows)))
    )
    crosses = useful_crosses(learning, schema, learner, executor)
    encoded = Encoded.fit(learning, schema, learner, recipes, crosses)
    valid = encoded.held_out(rows.take(parts.valid), keep_negatives)
    chosen = fit(encoded.context(learner, executor), recipes, encoded.sample, valid)

    step("Grading on the test rows")
    test, correction = rows.take(parts.test), float(np.log(keep_negatives))
    z = chosen.predictor.log_odds(encoded.held_out(test), executor) + correction
    grades = graded(
        test.y, z, test.groups, test.users(schema), rows.y[parts.train].sum(), len(parts.train), seed, executor
    )
    tables = insights.of_test(test.y, z) | insights.of_fit(chosen, encoded.sample, valid) | {"rules": study.rules()}

    encoded = Encoded.fit(everything, schema, learner, recipes, crosses)
    sample, legend = encoded.sample, Legend(encoded.encoder)
    predictor, _ = refit(encoded.context(learner, executor), chosen, sample)
    # Rows drawn within each label have exactly the table's rate, and tell the level better than rows learned by heart.
    # The rate of held-out groups is off by chance, and that of the latest rows by drift which the refit has absorbed.
    if parts.how == "row":
        predictor = replace(predictor, calibration=chosen.predictor.calibration)
    mixtures = [member for member in predictor.members if isinstance(member, Mixture) and member.head.regions]
    collapsed = sum(m.collapsed_regions(m.region_shares(sample.design, executor).mean(axis=0)) for m in mixtures)
    last = latest_minute(rows.minutes)
    training = Training(
        len(rows), int(rows.y.sum()), len(everything), None if last == NO_TIME else last, parts.how, False, collapsed,
        grades,
    )  # fmt: skip

    sample, predictor = (
        replace(sample, weights=np.where(sample.y, 1, 1 / keep_negatives)),
        predictor.shifted(correction),
    )
    if tree := insights.own_tree(learner, predictor):
        tables["rules"] = study.rules(tree, replace(encoded, sample=sample))
    usual_parts, more = portray(predictor, legend, sample, everything.raw, executor)
    return Fitted(
        schema, learner, keep_negatives, encoded.encoder, predictor, predictor.reads_sparse, usual_parts, training,
        study.health, tables | more,
    )  # fmt: skip
