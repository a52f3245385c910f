"""What a careful data scientist builds in a week, for any horizon: return, spend and a contact list."""

import lightgbm
import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import betaln, expit, gammaln, hyp2f1

WINDOWS = (1, 3, 7, 14, 28, 56, 112, 224, 365)


def visits(log: pl.DataFrame) -> pl.DataFrame:
    """One row a user and day: user (text), day, n, amount, and the events of the six commonest actions."""
    n = pl.col("count") if "count" in log.columns else pl.lit(1)
    log = log.drop_nulls("user_id").with_columns(n=n, amount=pl.col("amount") if "amount" in log.columns else n)
    actions = log["action"].drop_nulls().value_counts(sort=True)["action"][:6] if "action" in log.columns else []
    keys = {"user": pl.col("user_id").cast(pl.String), "day": pl.col("timestamp").cast(pl.Date).cast(pl.Int32)}
    each = {f"a{i}": pl.col("n").filter(pl.col("action") == a).sum() for i, a in enumerate(actions)}
    return log.group_by(**keys).agg(pl.col("n", "amount").sum(), **each).filter(pl.col("n") > 0).sort("user", "day")


def table(days: pl.DataFrame, day: int, horizon: int) -> pl.DataFrame:
    """About 50 window features of every user known on `day`, with `back` and `spend` over the horizon after it."""
    ago, gap = day - pl.col("day"), pl.col("day").diff()
    actions = [c for c in days.columns if c[0] == "a" and c != "amount"]
    now = (
        days.filter(ago >= 0)
        .group_by("user")
        .agg(
            *((ago < w).sum().alias(f"days_{w}") for w in WINDOWS),
            *(pl.col(c).filter(ago < w).sum().alias(f"{c}_{w}") for w in (7, 28, 112) for c in ("n", "amount")),
            *(pl.col(c).filter(ago < w).sum().alias(f"{c}_{w}") for w in (7, 56) for c in actions),
            *((0.5 ** (ago / h)).sum().alias(f"decayed_{h}") for h in (2, 7, 30, 90)),
            recency=ago.min(),
            age=ago.max(),
            visits=pl.len(),
            total=pl.col("amount").sum(),
            usual=pl.col("amount").filter(ago < 180).sum(),
            mean_amount=pl.col("amount").mean(),
            last_amount=pl.col("amount").last(),
            last_n=pl.col("n").last(),
            mean_n=pl.col("n").mean(),
            gap_mean=gap.mean(),
            gap_median=gap.median(),
            gap_std=gap.std(),
            gap_max=gap.max(),
            gap_last=gap.last(),
        )
        .with_columns(rate=pl.col("visits") / (pl.col("age") + 1), overdue=pl.col("recency") / pl.col("gap_mean"))
    )
    later = days.filter(ago.is_between(-horizon, -1)).group_by("user").agg(spend=pl.col("amount").sum())
    return (
        now.join(later, on="user", how="left")
        .with_columns(back=pl.col("spend").is_not_null(), spend=pl.col("spend").fill_null(0))
        .sort("user")
    )


def boosted(days: pl.DataFrame, cutoff: int, horizon: int, now: pl.DataFrame, target: str) -> np.ndarray:
    """LightGBM on up to 40 past scoring days, stopped on a fifth of the users."""
    known, first = days.filter(pl.col("day") <= cutoff), days["day"].min()
    step = max((cutoff - horizon - first) // 60, 1)
    train = pl.concat([table(known, day, horizon) for day in range(cutoff - horizon, first, -step)[:40]])
    train = train.sample(min(len(train), 400_000), seed=0)
    held = (train["user"].hash(0) % 5 == 0).to_numpy()
    x, y = train.drop("user", "back", "spend").to_numpy(), train[target].cast(pl.Float64).clip(0).to_numpy()
    settings = {
        "objective": "binary" if target == "back" else "tweedie",
        "learning_rate": 0.05,
        "num_leaves": 16,
        "min_data_in_leaf": 100,
        "feature_fraction": 0.5,
        "lambda_l2": 10,
        "verbose": -1,
    }
    model = lightgbm.train(
        settings,
        lightgbm.Dataset(x[~held], y[~held]),
        600,
        [lightgbm.Dataset(x[held], y[held])],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )
    return model.predict(now.drop("user", "back", "spend").to_numpy())


def bgnbd_spend(now: pl.DataFrame, horizon: int) -> np.ndarray:
    """BG/NBD's expected visits (Fader, Hardie and Lee 2005) times a mean spend, shrunk towards everyone's."""
    x, age = now["visits"].to_numpy() - 1.0, now["age"].to_numpy() / 7
    last = age - now["recency"].to_numpy() / 7

    def parts(log_params):
        r, alpha, a, b = np.exp(log_params)
        common = gammaln(r + x) - gammaln(r) + r * np.log(alpha) - betaln(a, b)
        dead = common + betaln(a + 1, np.maximum(b + x - 1, 1e-9)) - (r + x) * np.log(alpha + last)
        return common + betaln(a, b + x) - (r + x) * np.log(alpha + age), np.where(x > 0, dead, -np.inf)

    best = minimize(lambda p: -np.logaddexp(*parts(p)).mean(), np.full(4, 0.1), bounds=[(-6, 6)] * 4).x
    (r, alpha, a, b), (alive, dead), t = np.exp(best), parts(best), horizon / 7
    z, c = t / (alpha + age + t), a + b + x - 1
    tail = (1 - z) ** (a - 1) * hyp2f1(c - r - x, a - 1, c, z)  # Euler's form, which does not overflow.
    size = (now["total"].clip(0) + now["total"].sum() / now["visits"].sum()) / (now["visits"] + 1)
    return expit(alive - dead) * c / (a - 1) * (1 - tail) * size.to_numpy()


def spend_peers(days: pl.DataFrame, cutoff: int, horizon: int, now: pl.DataFrame) -> dict[str, np.ndarray]:
    span = min(horizon, cutoff - days["day"].min() + 1)
    before = table(days, cutoff - span, span).select("user", "spend")
    newer = now.join(before, on="user", how="left", suffix="_before", maintain_order="left")
    peers = {
        "bgnbd": bgnbd_spend(now, horizon),
        "last_period": newer["spend_before"].fill_null(now["total"]).clip(0).to_numpy() * horizon / span,
    }
    return peers | (
        {"tweedie": boosted(days, cutoff, horizon, now, "spend")} if cutoff - days["day"].min() > 1.5 * horizon else {}
    )


def lapsed_value(now: pl.DataFrame, priority: np.ndarray, top: int = 300) -> float:
    """The last 180 days' spend of those of the first `top` who then stayed away for the table's horizon."""
    lost = (now["usual"].clip(0) * ~now["back"]).to_numpy()
    return float(lost[np.argsort(-priority, kind="stable")[:top]].sum())


def list_peers(now: pl.DataFrame, probability: np.ndarray) -> dict[str, np.ndarray]:
    """Priorities for a contact list. `probability` is any model's chance of a return."""
    usual, recency = now["usual"].clip(0).to_numpy(), now["recency"].to_numpy()
    return {
        "rfm": usual * (recency >= np.quantile(recency[usual > 0], 0.6)),
        "spend_times_risk": usual * (1 - probability),
    }
