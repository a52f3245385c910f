"""Baselines for "back within 7 days": what a data scientist would build by hand."""

import lightgbm
import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import betaln, expit, gammaln
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

HORIZON = 7
TEN = [
    "total",
    "age",
    "active_rate",
    "trend",
    "recency",
    "entropy",
    "days_total",
    "longest_streak",
    "task_types",
    "top_share",
]


def normalise(log: pl.DataFrame) -> pl.DataFrame:
    """Columns user (text), day (days since 1970), action and n."""
    return log.drop_nulls("user_id").select(
        user=pl.col("user_id").cast(pl.String),
        day=pl.col("timestamp").cast(pl.Date).cast(pl.Int32),
        action=pl.col("action").fill_null("?") if "action" in log.columns else pl.lit("any"),
        n=pl.col("count") if "count" in log.columns else pl.lit(1, pl.Int64),
    )


def ten_features(events: pl.DataFrame, day: int) -> pl.DataFrame:
    past = events.filter(pl.col("day") <= day)
    d, n = pl.col("day"), pl.col("n")
    daily = past.group_by("user", "day").agg(n.sum()).sort("user", "day")
    daily = daily.with_columns(
        run=((d.diff() != 1) | (pl.col("user") != pl.col("user").shift())).fill_null(True).cum_sum()
    )
    base = (
        daily.with_columns(streak=pl.len().over("run"))
        .group_by("user")
        .agg(
            total=n.sum(),
            age=day - d.min(),
            recency=day - d.max(),
            days_total=pl.len(),
            longest_streak=pl.col("streak").max(),
            trend=n.filter(d > day - 7).sum() - n.filter((d <= day - 7) & (d > day - 14)).sum(),
        )
    )
    mix = (
        past.group_by("user", "action")
        .agg(n.sum())
        .group_by("user")
        .agg(task_types=pl.len(), top_share=n.max() / n.sum(), entropy=n.entropy(base=2))
    )
    back = events.filter(d.is_between(day + 1, day + HORIZON))["user"].unique()
    return (
        base.join(mix, on="user")
        .with_columns(active_rate=pl.col("days_total") / (pl.col("age") + 1), y=pl.col("user").is_in(back.implode()))
        .sort("user")
    )


def bgnbd(now: pl.DataFrame) -> np.ndarray:
    """P(at least one active day in the horizon) under BG/NBD (Fader, Hardie and Lee 2005)."""
    x = now["days_total"].to_numpy() - 1.0
    age = now["age"].to_numpy().astype(float)
    last = age - now["recency"].to_numpy()

    def parts(log_params):
        r, alpha, a, b = np.exp(log_params)
        common = gammaln(r + x) - gammaln(r) + r * np.log(alpha) - betaln(a, b)
        alive = common + betaln(a, b + x) - (r + x) * np.log(alpha + age)
        dead = common + betaln(a + 1, np.maximum(b + x - 1, 1e-9)) - (r + x) * np.log(alpha + last)
        return alive, np.where(x > 0, dead, -np.inf)

    best = minimize(lambda p: -np.logaddexp(*parts(p)).mean(), np.zeros(4), bounds=[(-8, 8)] * 4).x
    alive, dead = parts(best)
    r, alpha = np.exp(best[:2])
    return expit(alive - dead) * (1 - ((alpha + age) / (alpha + age + HORIZON)) ** (r + x))


def peers(events: pl.DataFrame, cutoff: int) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
    """The users known at the cutoff with their labels, and each baseline's probabilities."""
    known = events.filter(pl.col("day") <= cutoff)
    days = list(range(cutoff - HORIZON, known["day"].min() + 1, -HORIZON))[:12]
    train = pl.concat([ten_features(known, day) for day in days])
    trees = lightgbm.LGBMClassifier(verbose=-1).fit(train.select(TEN).to_numpy(), train["y"].to_numpy())
    train = train.sample(min(len(train), 60_000), seed=0)
    now = ten_features(events, cutoff)
    y = train["y"].to_numpy()
    recipe = GradientBoostingClassifier(random_state=0).fit(train.select(TEN).to_numpy(), y)

    def rf(table):
        return np.log1p(table.select("recency", "days_total", "age").to_numpy())

    return now, {
        "rfm_logit": LogisticRegression().fit(rf(train), y).predict_proba(rf(now))[:, 1],
        "bgnbd": bgnbd(now),
        "ten_gbdt": recipe.predict_proba(now.select(TEN).to_numpy())[:, 1],
        "ten_lightgbm": trees.booster_.predict(now.select(TEN).to_numpy()),
    }
