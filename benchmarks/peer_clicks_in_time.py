"""LightGBM on strictly past counters, for the KuaiRand tables."""

import lightgbm
import numpy as np
import polars as pl

DAY = 86_400_000
KEYS = [
    k.split()
    for k in (
        "user_id",
        "video_id",
        "author_id",
        "tab",
        "user_id tab",
        "video_id tab",
        "user_id author_id",
        "user_id first_tag",
        "user_id length",
        "user_id video_id",
        "first_tag tab",
    )
]
PLAIN = [
    "tab",
    "first_tag",
    "upload_type",
    "video_type",
    "music_type",
    "user_active_degree",
    "follow_user_num_range",
    "fans_user_num_range",
    "register_days_range",
]


def peer(train: pl.DataFrame, test: pl.DataFrame, daily: bool) -> np.ndarray:
    """Each row sees the labels of the training days before it and, if `daily`, of earlier test days too."""
    rows = pl.concat([train, test]).with_columns(
        first_tag=pl.col("tag").str.split(",").list.first(), length=(pl.col("duration_ms").log1p() * 1.5).floor()
    )
    y, is_test, time = (
        rows["label"].to_numpy().astype(float),
        np.arange(len(rows)) >= len(train),
        rows["time"].dt.epoch("ms").to_numpy(),
    )
    time = time - time.min() // DAY * DAY
    cut = time // DAY * DAY if daily else np.where(is_test, time[~is_test].max() + 1, time // DAY * DAY)
    known = np.flatnonzero(daily | ~is_test)

    def code(*columns):
        return rows.select(pl.struct(columns).rank("dense")).to_series().to_numpy().astype(np.int64)

    tab = code("tab")
    expected = ((np.bincount(tab, y * ~is_test) + 4) / (np.bincount(tab, ~is_test) + 10))[tab]
    features = [rows["duration_ms"].to_numpy(), rows["time"].dt.hour().to_numpy()]
    for columns in KEYS:
        key, of_user = code(*columns) << 32, columns[0] == "user_id"
        order = known[np.argsort((key + time)[known], kind="stable")]
        start, end = (np.searchsorted((key + time)[order], key + edge) for edge in (0, cut))
        for half_life in np.inf, 2 * DAY:
            count, surprise = (
                (total[end] - total[start]) * 2.0 ** (-cut / half_life)
                for total in (
                    np.r_[0, np.cumsum(value * 2.0 ** (time[order] / half_life))]
                    for value in (1.0, (y - expected)[order])
                )
            )
            features += [count, surprise / (count + 4)] if of_user else [surprise / (count + 15)]
        if of_user:
            features.append(np.where(end > start, y[order][end - 1], np.nan))
    x = np.column_stack(features + [code(name) for name in PLAIN]).astype(np.float32)
    settings = {
        "objective": "binary",
        "learning_rate": 0.05,
        "num_leaves": 24,
        "min_data_in_leaf": 100,
        "feature_fraction": 0.5,
        "lambda_l2": 30,
        "cat_smooth": 50,
        "max_bin": 63,
        "verbose": -1,
    }

    def part(mask):
        return lightgbm.Dataset(
            x[mask], y[mask], categorical_feature=list(range(len(features), x.shape[1])), params=settings
        )

    late = time >= np.quantile(time[~is_test], 0.85)
    first = lightgbm.train(
        settings,
        part(~is_test & ~late),
        600,
        [part(~is_test & late)],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    return lightgbm.train(settings, part(~is_test), int(first.best_iteration * 1.1)).predict(x[is_test])
