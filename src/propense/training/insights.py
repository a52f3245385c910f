"""Small tables that say how a model works and how well, for any task. The model file keeps them for the report."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.forest import DecisionTreeParams, grow_tree
from propense.learners.gbdt import GBDTModel
from propense.learners.mlr.model import MLRModel, with_regions
from propense.learners.platt import fit_shift
from propense.learners.trees import TreeEnsemble
from propense.metrics.curves import calibration_table, cost_table, threshold_table
from propense.metrics.losses import log_losses, probabilities
from propense.training.config import LearnerConfig
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import EnsembleFit

Tables: TypeAlias = dict[str, pl.DataFrame]
SplitWording: TypeAlias = Callable[[int, float], tuple[str, str]]
"""Puts a dense feature and a threshold in words: for the rows at or below it, and for the others."""
RegionWording: TypeAlias = Callable[[MLRModel, list[int], Floats], dict[str, list[str]]]
"""Gives columns of words for some of a model's regions, from the rows' shares in those, ``(n_rows, n_regions)``."""

REPORT_ROWS = 20_000
"""The most rows that a table for the report is computed from."""
_CURVE_ROWS = 4000
_CURVE_POINTS = 40
_REGIONS_IN_WORDS = 3


def evaluation_tables(y: Floats, z: Floats, weights: Floats | None = None) -> Tables:
    """Return the tables of thresholds, costs and calibration, from the test rows' labels and log-odds."""
    p = probabilities(z)
    thresholds = threshold_table(y, p, weights)
    return {"thresholds": thresholds, "costs": cost_table(thresholds), "calibration": calibration_table(y, p, weights)}


def fit_tables(fit: EnsembleFit, train: Dataset, valid: Dataset) -> Tables:
    """Return the loss as trees or iterations were added, and what ``--tune`` tried."""
    curves = []
    steps, train_losses = _staged_losses(fit.ensemble, train.resampled_evenly(_CURVE_ROWS))
    if steps.size:
        _, valid_losses = _staged_losses(fit.ensemble, valid.resampled_evenly(2 * _CURVE_ROWS))
        curve = pl.DataFrame({"step": steps, "training": train_losses, "validation": valid_losses})
        curves.append(curve.with_columns(learner=pl.lit("the model"), unit=pl.lit("trees")))
    for name, result in fit.fits.items():
        if len(result.validation_curve) > 1:
            curve = pl.DataFrame(result.validation_curve, ["step", "validation"], orient="row")
            curves.append(curve.with_columns(learner=pl.lit(name), unit=pl.lit("iterations")))
    tables = {}
    if curves:
        tables["learning"] = pl.concat(curves, how="diagonal")
    if fit.trials:
        tables["tuning"] = pl.DataFrame(fit.trials)
    return tables


def _staged_losses(ensemble: CalibratedEnsemble, data: Dataset) -> tuple[Ints, Floats]:
    """Return some numbers of trees and the loss with each, at the level of `data` and not that of validation."""
    z = ensemble.staged(data)
    steps = np.unique(np.linspace(0, z.shape[1] - 1, min(z.shape[1], _CURVE_POINTS)).round().astype(np.int64))
    shift = fit_shift(data.y, z[:, -1], data.weights) if z.size else 0.0
    return steps, log_losses(data.y[:, None], z[:, steps] + shift).mean(axis=0)


def importance(names: Sequence[str], contributions: Floats) -> pl.DataFrame:
    """Return how far each group of features moves a row's result on average, from ``(n_rows, n_groups)``."""
    effects = np.abs(contributions - contributions.mean(axis=0)).mean(axis=0)
    table = pl.DataFrame({"topic": names, "mean_effect": effects, "share": effects / max(effects.sum(), 1e-300)})
    return table.sort("share", descending=True, maintain_order=True)


def lone_tree(config: LearnerConfig, ensemble: CalibratedEnsemble) -> TreeEnsemble | None:
    """Return the tree, if the model is one tree."""
    if not config.gives_rules:
        return None
    (member,) = ensemble.members
    assert isinstance(member, GBDTModel)
    return member.trees


def rules(tree: TreeEnsemble | None, data: Dataset, readable: Ints, wording: SplitWording) -> pl.DataFrame:
    """Return a tree's nodes, each before its children, with their shares and rates in `data`.

    Without `tree`, one is grown over the `readable` features.
    """
    if tree is None:
        tree = grow_tree(data, readable, DecisionTreeParams(), seed=0)
    rows = tree.totals(data.x, data.weights)
    positives = tree.totals(data.x, data.weights * data.y)
    nodes = []
    stack: list[tuple[int, tuple[str, ...]]] = [(0, ())]
    while stack:
        node, path = stack.pop()
        is_leaf = bool(tree.is_leaf[node])
        rate = positives[node] / rows[node] if rows[node] else None
        nodes.append((len(path), path[-1] if path else "all", " and ".join(path), is_leaf, rows[node] / rows[0], rate))
        if not is_leaf:
            left, right = tree.children[node].tolist()
            below, above = wording(int(tree.features[node]), float(tree.thresholds[node]))
            stack += [(right, (*path, above)), (left, (*path, below))]
    return pl.DataFrame(nodes, ["depth", "condition", "rule", "is_leaf", "share", "rate"], orient="row")


def rules_in_words(table: pl.DataFrame, outcome: str) -> str:
    """Draw the table of `rules` by indentation. `outcome` is what a positive row did, such as ``clicked``."""
    lines = [f"The tree's rules, with their share of the rows and how many of those were {outcome}:"]
    if table.height > 1:
        table = table.slice(1)  # The root has no condition.
    for depth, condition, _, is_leaf, share, rate in table.iter_rows():
        line = "  " * max(depth, 1) + condition
        if is_leaf:
            line += f": {share:.1%} of the rows, {rate or 0:.1%} {outcome}"
        lines.append(line)
    return "\n".join(lines)


def tuning_in_words(tables: Mapping[str, pl.DataFrame]) -> list[str]:
    """Return a line for each learner on what ``--tune`` chose, if it was used."""
    if "tuning" not in tables:
        return []
    lines = []
    for trials in tables["tuning"].partition_by("learner"):
        chosen = trials.filter("chosen")["parameters"][0]
        lines.append(f"Of {trials.height} settings for {trials['learner'][0]}, validation chose {chosen}.")
    return lines


def regions(ensemble: CalibratedEnsemble, data: Dataset, describe: RegionWording, executor: Executor) -> Tables:
    """Return MLR's regions, largest first, with their weighted shares and rates and the words of `describe`.

    Collapsed regions are only counted, in the column ``collapsed``. The rows of a region that repeats an earlier
    expert count for the earlier region, since one model scores them all.
    """
    for model in with_regions(member for member, _ in ensemble.active):
        if model.head.regions > 1:
            all_shares = model.region_shares(data.design, executor)
            groups = model.distinct_regions(all_shares.mean(axis=0))
            shares = np.column_stack([all_shares[:, group].sum(axis=1, dtype=np.float64) for group in groups]) + 1e-12
            sizes = np.einsum("nk,n->k", shares, data.weights)
            largest = [group[int(all_shares[:, group].sum(axis=0).argmax())] for group in groups]
            columns = {
                "share": sizes / data.weights.sum(dtype=np.float64),
                "rate": np.einsum("nk,n->k", shares, data.weights * data.y) / sizes,
                **describe(model, largest, shares),
                "collapsed": [model.head.regions - len(groups)] * len(groups),
            }
            table = pl.DataFrame(columns).sort("share", descending=True, maintain_order=True)
            return {"regions": table.select(pl.int_range(1, pl.len() + 1).alias("region"), pl.all())}
    return {}


def regions_in_words(tables: Mapping[str, pl.DataFrame], outcome: str) -> list[str]:
    """Return lines on the largest regions, if there are any. `outcome` is what a positive row did."""
    if "regions" not in tables or tables["regions"].height < 2:
        return []
    lines = ["MLR's largest regions, with how common a value is there against all rows:"]
    for region in tables["regions"].head(_REGIONS_IN_WORDS).iter_rows(named=True):
        typical = region["typical"] or "no value stands out"
        lines.append(f"  {region['share']:.1%} of the rows, {region['rate']:.1%} {outcome}: {typical}")
        if region.get("effects"):
            lines.append(f"    The chance there: {region['effects']}")
    return lines
