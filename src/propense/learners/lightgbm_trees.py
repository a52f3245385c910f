"""Trees grown by LightGBM: boosted from a given start, alone, or as a forest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.learners.dataset import Dataset
from propense.learners.trees import TreeEnsemble
from propense.metrics.losses import log_losses

# Small, randomised trees: logs drift, and sharper ones learn what will not hold next week.
TUNABLE: Mapping[str, float] = {
    "learning_rate": 0.1,
    "num_leaves": 16,
    "max_depth": 6,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.3,
    "bagging_fraction": 1.0,
    "lambda_l1": 0.0,
    "lambda_l2": 30.0,
    "max_bin": 63,
    "extra_trees": True,
}
_FIXED = {
    "boost_from_average": False,
    "use_missing": False,
    "bagging_freq": 1,
    "feature_pre_filter": False,
    "is_enable_sparse": False,
    "enable_bundle": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_PATIENCE, _LEAST_GAIN = 15, 3e-4
"""Stop when so many trees have not lowered the loss by this share."""


def grow_trees(
    train: tuple[Dataset, Floats | None],
    valid: tuple[Dataset, Floats] | None,
    most_trees: int,
    parameters: Mapping[str, float | str],
    seed: int,
    threads: int,
) -> TreeEnsemble:
    """Each sample comes with its starting predictions. With `valid`, stop when its loss no longer falls."""
    lightgbm = import_lightgbm()
    n_features, n_rows = train[0].x.shape
    for_small_tables = {
        "min_data_in_leaf": min(TUNABLE["min_data_in_leaf"], max(5, n_rows // 50)),
        "feature_fraction": max(TUNABLE["feature_fraction"], min(12 / n_features, 1)),
    }
    chosen = {"objective": "binary", **TUNABLE, **for_small_tables, **parameters}
    settings = {**chosen, **_FIXED, "seed": seed, "num_threads": threads}
    settings["bin_construct_sample_cnt"] = max(n_rows // 10, 10_000)  # With fewer, rare flags would look constant.
    if chosen["bagging_fraction"] == 1:
        settings["bagging_freq"] = 0

    def dataset(sample: Dataset, start: Floats | None, reference: Any = None) -> Any:
        return lightgbm.Dataset(sample.x.T, sample.y, reference, sample.weights, init_score=start, params=settings)

    learning = dataset(*train)
    watched = [dataset(*valid, learning)] if valid else []
    stopping = []
    if valid:
        y, start = valid[0].y, valid[1]
        loss = np.average(
            log_losses(y, start) if chosen["objective"] == "binary" else (y - start) ** 2, 0, valid[0].weights
        )
        stopping.append(lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=_LEAST_GAIN * float(loss)))
    try:
        booster = lightgbm.train(
            settings, learning, most_trees, watched, callbacks=stopping, keep_training_booster=True
        )
    except lightgbm.basic.LightGBMError as error:
        raise InputError(f"LightGBM refused the settings: {str(error).split(' at ')[0]}") from None
    return to_arrays([tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])


def import_lightgbm() -> Any:
    """Late, since it takes seconds and scoring does without it."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot start ({error}). It needs the system's OpenMP library: "
            "'apt-get install libgomp1' on Debian and Ubuntu, 'brew install libomp' on macOS."
        ) from None
    return lightgbm


def to_arrays(structures: list[dict[str, Any]]) -> TreeEnsemble:
    """From the nested nodes of LightGBM's ``dump_model``."""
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
        np.array(roots, np.uint32), np.array(depths, np.uint32), np.array(features, np.uint32),
        np.array(thresholds, np.float64), np.array(children, np.uint32).reshape(-1, 2), np.array(values, np.float64),
    )  # fmt: skip
