"""Accuracy baselines on a labelled table: tuned LR, LightGBM and CatBoost."""

import time

import lightgbm
import numpy as np
import polars as pl
from catboost import CatBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder


def split(table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """80% to learn from (validation included), 20% to test on."""
    table = table[np.random.default_rng(0).permutation(len(table))]
    return table[: int(0.8 * len(table))], table[int(0.8 * len(table)) :]


def peers(train: pl.DataFrame, test: pl.DataFrame, numeric: list[str]) -> dict[str, tuple[np.ndarray, float]]:
    """Each baseline's test probabilities and its seconds. The last eighth of `train` validates."""
    both = pl.concat([train, test])
    ids = [c for c in both.columns if c not in (*numeric, "label")]
    frame = both.select(pl.col(ids).cast(pl.String).fill_null("").rank("dense").cast(pl.Int32), *numeric).to_pandas()
    y = both["label"].to_numpy()
    fit, valid, rest = slice(len(train) * 7 // 8), slice(len(train) * 7 // 8, len(train)), slice(len(train), None)

    def logistic():
        binned = frame.copy()
        if numeric:
            binned[numeric] = KBinsDiscretizer(32, encode="ordinal", strategy="kmeans").fit_transform(frame[numeric])
        x = OneHotEncoder().fit_transform(binned)
        models = (LogisticRegression(C=c, solver="liblinear").fit(x[fit], y[fit]) for c in (0.03, 0.1, 0.3, 1, 3))
        return min(models, key=lambda m: log_loss(y[valid], m.predict_proba(x[valid])[:, 1])).predict_proba(x[rest])

    def lgbm():
        model = lightgbm.LGBMClassifier(
            n_estimators=2000, learning_rate=0.05, num_leaves=63, colsample_bytree=0.6, verbose=-1
        )
        model.fit(
            frame[fit],
            y[fit],
            eval_set=[(frame[valid], y[valid])],
            categorical_feature=ids,
            callbacks=[lightgbm.early_stopping(30, verbose=False)],
        )
        return model.predict_proba(frame[rest])

    def catboost():
        model = CatBoostClassifier(verbose=0, early_stopping_rounds=30, allow_writing_files=False)
        return model.fit(frame[fit], y[fit], cat_features=ids, eval_set=(frame[valid], y[valid])).predict_proba(
            frame[rest]
        )

    results = {}
    for peer in logistic, lgbm, catboost:
        started = time.perf_counter()
        results[peer.__name__] = peer()[:, 1], time.perf_counter() - started
    return results
