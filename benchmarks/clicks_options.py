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
from propense.learners.attributions import Attributions
from propense.learners.gbdt_lr import GBDTLRParams
from propense.learners.lightgbm_trees import grow_trees
from propense.learners.protocol import FitResult, Learner
from propense.learners.registry import LEARNERS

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


class TreesAloneLearner(Learner):
    """GBDT+LR's trees on its own features and all the rows, with their number chosen on validation rows."""

    Params = GBDTLRParams
    INPUTS = "sparse"

    def fit(self, train, valid, params, runtime):
        """Grow trees on the commonest features."""
        rows = train.design.column_sums(train.weights, runtime.executor, presence)
        columns = np.argsort(-rows, kind="stable")[:300]
        datasets = [
            data and (replace(data, dense=data.design.dense_columns(columns)), np.full(len(data), train.base_log_odds))
            for data in (train, valid)
        ]
        trees = grow_trees(*datasets, params.max_trees, params.for_lightgbm(), 0, 2)
        return FitResult(TreesAlone(columns, trees, train.base_log_odds), {"trees": len(trees)})

    def refit(self, data, previous, params, runtime):
        """Keep the number of trees."""
        return self.fit(data, None, replace(params, max_trees=previous.choices["trees"]), runtime).model


class TreesAlone:
    """The fitted trees, which are scored and never saved."""

    INPUTS = "sparse"

    def __init__(self, columns, trees, base):
        self.columns, self.trees, self.base = columns, trees, base

    def decision_function(self, inputs, executor):
        """Return each row's log-odds."""
        return self.base + self.trees.log_odds(inputs.design.dense_columns(self.columns))

    def attributions(self, inputs, groups):
        """Return zeros: training describes every model, and only the loss matters here."""
        return Attributions(0.0, np.zeros((len(inputs.design), groups.size)))


def trees_alone(train, test):
    LEARNERS["trees-alone"] = TreesAloneLearner()
    return loss(train, test, model="trees-alone", set={"crosses": 0, "max_trees": 500, "min_data_in_leaf": 20})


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
