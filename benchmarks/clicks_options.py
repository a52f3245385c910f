"""What each MLR option adds, and GBDT+LR against its halves. Usage: python benchmarks/clicks_options.py FOLDER."""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from peer_clicks import split
from sklearn.metrics import log_loss

import propense
from propense.core.design_matrix import presence
from propense.learners.attributions import Attributions, attributions
from propense.learners.gbdt_lr import TREE_DEFAULTS
from propense.learners.lightgbm_trees import grow_trees
from propense.training import ensemble_fit as learner
from propense.training.context import FitResult

USER_FEATURES = {
    "simulated": "user_id,age,device,interests",
    "avazu_15k": "device_id,device_model,device_type,device_conn_type",
    "amazon_access": "MGR_ID,ROLE_DEPTNAME,ROLE_TITLE,ROLE_FAMILY_DESC,ROLE_FAMILY,ROLE_CODE,"
    "ROLE_ROLLUP_1,ROLE_ROLLUP_2",
    "movielens_likes": "user_id",
    "adult": "age,race,sex,marital_status,relationship,native_country",
}


def variants(user_features):
    """Without combinations of columns, so that each learner has to find interactions by itself."""

    def mlr(options=None, **parameters):
        return {"model": "mlr", "set": {"crosses": 0, **parameters}, **(options or {})}

    prior = {"user_features": user_features}
    return {
        "LR": {"model": "lr", "set": {"crosses": 0}},
        "MLR": mlr(),
        "MLR, `shared=false`": mlr(shared=False),
        "MLR, `l1=0`, `l21=0`": mlr(l1=0, l21=0),
        "MLR, `l1=1`, `l21=1`": mlr(l1=1, l21=1),
        "MLR, `n_starts=3`": mlr(n_starts=3),
        "MLR, `cascade=true`": mlr(cascade=True),
        "MLR, structure prior": mlr(prior),
        "MLR, structure prior, `pretrain=true`": mlr(prior, pretrain=True),
        "MLR, position as a plain feature": mlr({"position": ""}),
        "MLR, `solver=online`": mlr(solver="online", hash_bits=18),
        "GBDT+LR": {"model": "gbdt-lr", "set": {"crosses": 0}},
    }


def trees_alone(train, test):
    """GBDT+LR's trees on its own features and all the rows, with their number chosen on validation rows."""

    def recipe(context, sample, valid, before):
        rows = sample.design.column_sums(sample.weights, context.executor, presence)
        columns = np.argsort(-rows, kind="stable")[:300]
        parts = [
            part and (replace(part, dense=part.design.dense(columns)), np.full(len(part), sample.base_log_odds))
            for part in (sample, valid)
        ]
        trees = grow_trees(*parts, int(before.choices["trees"]) if before else 500, TREE_DEFAULTS, 0, 2)
        return FitResult(TreesAlone(columns, trees, sample.base_log_odds), {"trees": len(trees)})

    own, learner._RECIPES["gbdt-lr"] = learner._RECIPES["gbdt-lr"], recipe
    try:
        return loss(train, test, model="gbdt-lr", set={"crosses": 0})
    finally:
        learner._RECIPES["gbdt-lr"] = own


class TreesAlone:
    """Stands in for the learner, so that the split, the calibration and the refit are the same."""

    def __init__(self, columns, trees, base):
        self.columns, self.trees, self.base = columns, trees, base

    def log_odds(self, inputs, _):
        """Each row's log-odds."""
        return self.base + self.trees.log_odds(inputs.design.dense(self.columns))


@attributions.register
def _(member: TreesAlone, inputs, topics):
    """Training describes every model, and only the loss matters here."""
    return Attributions(0.0, np.zeros((len(inputs), topics.size)))


def loss(train, test, **options):
    return log_loss(test["label"], propense.train_clicks(train, **options).score(test)["probability"])


def main(folder):
    logging.getLogger("propense").setLevel(logging.ERROR)
    simulated = propense.simulate_clicks(125_000).rename({"click": "label"})
    results = {}
    for name, user_features in USER_FEATURES.items():
        is_real = name != "simulated"
        train, test = split(pl.read_parquet(folder / f"{name}.parquet")) if is_real else simulated.iter_slices(100_000)
        for variant, options in variants(user_features).items():
            applies = not (is_real and "position" in options)
            results.setdefault(variant, []).append(f"{loss(train, test, **options):.4f}" if applies else "")
        results.setdefault("Its trees alone", []).append(f"{trees_alone(train, test):.4f}")
    print("| |", " | ".join(USER_FEATURES), "|\n" + "|---" * 6 + "|")
    for variant, losses in results.items():
        print("|", " | ".join([variant, *losses]), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
