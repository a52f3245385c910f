"""Trees grown by LightGBM, and the parameters that the learners of trees share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.learners.dataset import Dataset
from propense.learners.params import Params
from propense.learners.trees import TreeEnsemble
from propense.metrics.losses import log_losses

_FIXED = {
    "boost_from_average": False,
    "use_missing": False,
    "feature_pre_filter": False,
    "is_enable_sparse": False,
    "enable_bundle": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_PATIENCE = 15
_MIN_GAIN = 3e-4
"""Boosting stops when `_PATIENCE` trees have not lowered the validation loss by this share."""


@dataclass(frozen=True)
class TreeParams(Params):
    """The shape of a tree, under LightGBM's names.

    The defaults give small, randomised trees: logs drift, and sharper ones learn what will not hold next week.
    """

    num_leaves: int | None = 16
    max_depth: int = 6
    min_data_in_leaf: int | None = None
    """By default 100, and less for tables of few rows."""
    feature_fraction: float | None = None
    """By default 0.3, and more for tables of few features."""
    bagging_fraction: float = 1.0
    lambda_l1: float = 0.0
    lambda_l2: float = 30.0
    max_bin: int = 63
    extra_trees: bool = True

    def for_lightgbm(self) -> dict[str, float]:
        """Return those of LightGBM's parameters that have a value."""
        values = {name: getattr(self, name, None) for name in BoostingParams.specs()}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class BoostingParams(TreeParams):
    """The shape of boosted trees, and the step that each takes."""

    learning_rate: float = 0.1


def without_boosting_params(defaults: Mapping[str, float]) -> Mapping[str, float]:
    """Drop LightGBM's parameters from a task's defaults, which suit only the task's own gradient boosting."""
    return {name: value for name, value in defaults.items() if name not in BoostingParams.specs()}


def grow_trees(
    train: tuple[Dataset, Floats | None],
    valid: tuple[Dataset, Floats] | None,
    max_trees: int,
    parameters: Mapping[str, float | str],
    seed: int,
    threads: int,
) -> TreeEnsemble:
    """Grow trees on dense features.

    Args:
        train: The rows to learn from, and the predictions that boosting starts from.
        valid: The same for early stopping. Without it, all `max_trees` are grown.
        max_trees: The most trees to grow.
        parameters: LightGBM's parameters, where they differ from `BoostingParams` and the binary objective.
        seed: Fixes the draws of rows, features and thresholds.
        threads: The result does not depend on them.
    """
    lightgbm = import_lightgbm()
    settings = _settings(train[0], parameters) | {"seed": seed, "num_threads": threads}

    def to_lightgbm(data: Dataset, start: Floats | None, reference: Any = None) -> Any:
        return lightgbm.Dataset(data.x.T, data.y, reference, data.weights, init_score=start, params=settings)

    train_set = to_lightgbm(*train)
    valid_sets = []
    callbacks = []
    if valid:
        data, start = valid
        losses = log_losses(data.y, start) if settings["objective"] == "binary" else (data.y - start) ** 2
        min_delta = _MIN_GAIN * float(np.average(losses, 0, data.weights))
        valid_sets.append(to_lightgbm(data, start, train_set))
        callbacks.append(lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=min_delta))
    try:
        booster = lightgbm.train(
            settings, train_set, max_trees, valid_sets, callbacks=callbacks, keep_training_booster=True
        )
    except lightgbm.basic.LightGBMError as error:
        raise InputError(f"LightGBM refused the settings: {str(error).split(' at ')[0]}") from None
    return flatten_trees([tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])


def _settings(train: Dataset, parameters: Mapping[str, float | str]) -> dict[str, Any]:
    """Return all of LightGBM's settings, with the defaults that depend on the table's size."""
    n_features, n_rows = train.x.shape
    settings: dict[str, Any] = {
        "objective": "binary",
        "min_data_in_leaf": min(100, max(5, n_rows // 50)),
        "feature_fraction": max(0.3, min(12 / n_features, 1)),
        **BoostingParams().for_lightgbm(),
        **parameters,
        **_FIXED,
        "bin_construct_sample_cnt": max(n_rows // 10, 10_000),  # With fewer, rare flags would look constant.
    }
    settings["bagging_freq"] = 0 if settings["bagging_fraction"] == 1 else 1
    return settings


def import_lightgbm() -> Any:
    """Import LightGBM late, since that takes seconds and scoring does without it."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot start ({error}). It needs the system's OpenMP library: "
            "'apt-get install libgomp1' on Debian and Ubuntu, 'brew install libomp' on macOS."
        ) from None
    return lightgbm


def flatten_trees(structures: list[dict[str, Any]]) -> TreeEnsemble:
    """Flatten the nested nodes of LightGBM's ``dump_model``, breadth first. A leaf is its own child."""
    roots, depths, features, thresholds, children = [], [], [], [], []
    values: list[float] = []
    for structure in structures:
        root = len(values)
        queue = [(structure, 0)]
        for node, depth in queue:
            if "split_feature" in node:
                children.append((root + len(queue), root + len(queue) + 1))
                queue += [(node["left_child"], depth + 1), (node["right_child"], depth + 1)]
            else:
                children.append((len(values), len(values)))
            features.append(node.get("split_feature", 0))
            thresholds.append(node.get("threshold", 0.0))
            values.append(node["leaf_value" if "leaf_value" in node else "internal_value"])
        roots.append(root)
        depths.append(queue[-1][1])
    return TreeEnsemble(
        roots=np.array(roots, np.uint32),
        depths=np.array(depths, np.uint32),
        features=np.array(features, np.uint32),
        thresholds=np.array(thresholds, np.float64),
        children=np.array(children, np.uint32).reshape(-1, 2),
        values=np.array(values, np.float64),
    )
