"""Small tables that say how a model works and how well, for any task. The model file keeps them for the report."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.forest import grow_tree
from propense.learners.gbdt import GBDTModel
from propense.learners.mlr.model import MLRModel
from propense.learners.trees import TreeEnsemble
from propense.metrics.curves import calibration_table, cost_table, threshold_table
from propense.metrics.losses import log_losses, probabilities
from propense.training.calibration import fit_shift
from propense.training.config import LearnerConfig
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import EnsembleFit

Tables: TypeAlias = dict[str, pl.DataFrame]
Wording: TypeAlias = Callable[[int, float], tuple[str, str]]
"""For a dense feature and a threshold: in words, the rows at or below it, and the others."""

STUDIED_ROWS = 20_000
_CURVE_ROWS, _CURVE_POINTS = 4000, 40


def of_test(y: Floats, z: Floats) -> Tables:
    """The curves of the test rows."""
    thresholds = threshold_table(y, probabilities(z))
    return {
        "thresholds": thresholds,
        "costs": cost_table(thresholds),
        "calibration": calibration_table(y, probabilities(z)),
    }


def of_fit(chosen: EnsembleFit, train: Dataset, valid: Dataset) -> Tables:
    """The loss as trees or iterations were added, and what ``--tune`` tried."""
    curves = [
        pl.DataFrame(fit.validation_curve, ["step", "validation"], orient="row").with_columns(
            learner=pl.lit(name), unit=pl.lit("iterations")
        )
        for name, fit in chosen.fits.items()
        if len(fit.validation_curve) > 1
    ]
    staged = {"training": train.resampled_evenly(_CURVE_ROWS), "validation": valid.resampled_evenly(2 * _CURVE_ROWS)}
    by_trees = {name: _staged_losses(chosen.ensemble, own) for name, own in staged.items()}
    if (steps := by_trees["training"][0]).size:
        curve = pl.DataFrame({"step": steps} | {name: own for name, (_, own) in by_trees.items()})
        curves.insert(0, curve.with_columns(learner=pl.lit("the model"), unit=pl.lit("trees")))
    tables = {"learning": pl.concat(curves, how="diagonal")} if curves else {}
    return tables | ({"tuning": pl.DataFrame(chosen.trials)} if chosen.trials else {})


def _staged_losses(predictor: CalibratedEnsemble, sample: Dataset) -> tuple[Ints, Floats]:
    """Some numbers of trees, and the loss with each. The level is the sample's own, and not that of validation."""
    z = predictor.staged(sample)
    steps = np.unique(np.linspace(0, z.shape[1] - 1, min(z.shape[1], _CURVE_POINTS)).round().astype(np.int64))
    shift = fit_shift(sample.y, z[:, -1], sample.weights) if z.size else 0.0
    return steps, log_losses(sample.y[:, None], z[:, steps] + shift).mean(axis=0)


def importance(names: Sequence[str], contributions: Floats) -> pl.DataFrame:
    """How far each topic moves a row's result, on average, from ``(n_rows, n_topics)``."""
    sizes = np.abs(contributions - contributions.mean(axis=0)).mean(axis=0)
    table = pl.DataFrame({"topic": names, "mean_effect": sizes, "share": sizes / max(sizes.sum(), 1e-300)})
    return table.sort("share", descending=True, maintain_order=True)


def own_tree(learner: LearnerConfig, predictor: CalibratedEnsemble) -> TreeEnsemble | None:
    """The tree, if the model is one."""
    member = predictor.members[0]
    return member.trees if learner.model == "tree" and isinstance(member, GBDTModel) else None


def rules(tree: TreeEnsemble | None, sample: Dataset, readable: Ints, wording: Wording) -> pl.DataFrame:
    """A tree's nodes, each before its children, with their rates in `sample`. Without `tree`, one is grown."""
    tree = grow_tree(sample, readable, {}, 0) if tree is None else tree
    rows, positives = (tree.totals(sample.x, weights) for weights in (sample.weights, sample.weights * sample.y))
    nodes, waiting = [], [(0, tuple[str, ...]())]
    while waiting:
        node, path = waiting.pop()
        is_leaf, rate = bool(tree.is_leaf[node]), positives[node] / rows[node] if rows[node] else None
        nodes.append((len(path), path[-1] if path else "all", " and ".join(path), is_leaf, rows[node] / rows[0], rate))
        if not is_leaf:
            words = wording(int(tree.features[node]), float(tree.thresholds[node]))
            waiting += [(int(child), (*path, own)) for child, own in zip(tree.children[node], words, strict=True)][::-1]
    return pl.DataFrame(nodes, ["depth", "condition", "rule", "is_leaf", "share", "rate"], orient="row")


def rules_in_words(table: pl.DataFrame, outcome: str) -> str:
    """The tree, drawn by indentation."""
    lines = [f"The tree's rules, with their share of the rows and how many of those were {outcome}:"]
    for depth, condition, _, is_leaf, share, rate in table.slice(table.height > 1).iter_rows():
        lines.append(
            f"{'  ' * max(depth, 1)}{condition}" + (f": {share:.1%} of the rows, {rate or 0:.1%} {outcome}" * is_leaf)
        )
    return "\n".join(lines)


def tuning_in_words(tables: Mapping[str, pl.DataFrame]) -> list[str]:
    """What ``--tune`` chose, if it was used."""
    trials = tables["tuning"].partition_by("learner") if "tuning" in tables else []
    return [
        f"Of {own.height} settings for {own['learner'][0]}, validation chose {own.filter('chosen')['parameters'][0]}."
        for own in trials
    ]


def regions(
    predictor: CalibratedEnsemble,
    inputs: ModelInputs,
    y: Floats,
    describe: Callable[[MLRModel, Floats], list[str]],
    executor: Executor,
) -> Tables:
    """MLR's regions, largest first. `describe` says what sets each apart, from the rows' shares in them."""
    for member, _ in predictor.used:
        if isinstance(member, MLRModel) and member.head.regions > 1:
            shares = member.region_shares(inputs.design, executor).astype(np.float64) + 1e-12
            sizes = shares.sum(axis=0)
            table = pl.DataFrame({
                "region": np.arange(1, len(sizes) + 1),
                "share": sizes / len(y),
                "rate": np.einsum("nk,n->k", shares, y) / sizes,
                "typical": describe(member, shares),
            })  # fmt: skip
            return {"regions": table.sort("share", descending=True, maintain_order=True)}
    return {}
