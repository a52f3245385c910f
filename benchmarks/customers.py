"""The contact list, value and seasons beside a careful peer's. Usage: python benchmarks/customers.py EVENTS_FOLDER."""

import datetime as dt
import logging
import sys
from pathlib import Path

import numpy as np
import peer_customers as peer
import polars as pl
from sklearn.metrics import log_loss

import propense

QUARTER = 90
LIST_LENGTH = 300
CUTOFFS = {
    "online_retail": ["2011-05-31", "2011-07-15", "2011-08-31"],
    "cdnow": ["1997-09-30", "1997-12-31", "1998-03-31"],
    "online_retail_2": ["2010-09-08", "2010-12-08", "2011-03-09", "2011-06-09", "2011-09-08"],
}
SEASON_CUTOFFS = ["2010-12-20", *(f"2011-{month:02}-15" for month in range(1, 10)), "2011-10-10", "2011-11-05"]


def day_number(day):
    return (dt.date.fromisoformat(day) - dt.date(1970, 1, 1)).days


def scores(log, cutoff, users, **options):
    """Propense's scores for the peer's `users`, in their order. `rank` is a user's place on the list."""
    table = propense.train_activity(log, as_of=cutoff, **options).score(log, as_of=cutoff).with_row_index("rank")
    table = table.with_columns(user=pl.col("user_id").cast(pl.String))
    # Somebody whose only rows are refunds has no score. They come last, and are expected to spend nothing.
    joined = users.select("user").join(table, "user", "left", maintain_order="left")
    return joined.with_columns(pl.col("rank").fill_null(table.height), pl.selectors.float().fill_null(0))


def rmse(forecast, users):
    return float(np.sqrt(np.mean((np.asarray(forecast) - users["spend"].to_numpy()) ** 2)))


def coverage(table, users):
    """The share of the users who spent whose spend lies within their interval."""
    spend = users["spend"]
    return ((table["expected_low"] <= spend) & (spend <= table["expected_high"])).filter(spend > 0).mean()


def quarter(log, visits, cutoff):
    """Every figure of one cutoff."""
    day = day_number(cutoff)
    users = peer.table(visits, day, QUARTER)
    lists = peer.list_peers(users, peer.boosted(visits, day, QUARTER, users, "back"))
    default = scores(log, cutoff, users)
    spend = scores(log, cutoff, users, target="amount", horizon=QUARTER)
    lists["ours"] = -default["rank"].cast(pl.Int64).to_numpy()
    forecasts = peer.spend_peers(visits, day, QUARTER, users)
    forecasts |= {"expected_value": default["expected_value"], "expected": spend["expected"]}
    is_gone = (default["status"] == "gone").fill_null(False)
    return {
        **{f"list {name}": peer.lapsed_value(users, priority, LIST_LENGTH) for name, priority in lists.items()},
        **{f"rmse {name}": rmse(forecast, users) for name, forecast in forecasts.items()},
        "gone": is_gone.sum(),
        "gone back": (is_gone & users["back"]).sum(),
        "coverage": coverage(spend, users),
        "total": spend["expected"].sum() / users["spend"].sum(),
    }


def print_lists(means):
    print("| Log | RFM rule | Spend times LightGBM's risk | Ours | Gain | Gone | Of whom back |\n" + "|---" * 7 + "|")
    gains = []
    for name, row in means.items():
        gains.append(row["list ours"] / max(row["list rfm"], row["list spend_times_risk"]) - 1)
        back = f"{row['gone back'] / row['gone']:.1%}" if row["gone"] else ""
        print(
            f"| {name} | {row['list rfm']:,.0f} | {row['list spend_times_risk']:,.0f} | {row['list ours']:,.0f} "
            f"| {gains[-1]:.1%} | {row['gone']:,.0f} | {back} |"
        )
    print(f"\nMean gain: {np.mean(gains):.1%}\n")


def print_values(means):
    print(
        "| Log | Last period | BG/NBD | Tweedie LightGBM | `expected_value` | Gain | `expected` | Gain "
        "| Total / true | In the interval |\n" + "|---" * 10 + "|"
    )
    gains = []
    for name, row in means.items():
        peers = [row[f"rmse {key}"] for key in ("last_period", "bgnbd", "tweedie")]
        ours = [row["rmse expected_value"], row["rmse expected"]]
        gains.append([1 - error / min(peers) for error in ours])
        cells = [f"{error:,.1f}" for error in peers]
        cells += [f"{error:,.1f} | {gain:.1%}" for error, gain in zip(ours, gains[-1], strict=True)]
        print(f"| {name} | {' | '.join(cells)} | {row['total']:.2f} | {row['coverage']:.1%} |")
    print("\nMean gain: {:.1%} and {:.1%}\n".format(*np.mean(gains, axis=0)))


def print_year(log, visits):
    cutoff = "2010-12-08"
    users = peer.table(visits, day_number(cutoff), 365)
    table = scores(log, cutoff, users, target="amount", horizon=365)
    for name, forecast in {"BG/NBD": peer.bgnbd_spend(users, 365), "ours": table["expected"]}.items():
        print(
            f"A year, {name}: {forecast.sum() / users['spend'].sum():.2f} times the total, "
            f"RMSE {rmse(forecast, users):,.0f}"
        )
    print(f"In the interval: {coverage(table, users):.1%}\n")


def print_seasons(log, visits):
    results = {"careful": [], "ours": []}
    for cutoff in SEASON_CUTOFFS:
        day = day_number(cutoff)
        users = peer.table(visits, day, 30)
        chances = {
            "careful": peer.boosted(visits, day, 30, users, "back"),
            "ours": scores(log, cutoff, users, horizon=30)["probability"].to_numpy(),
        }
        for name, chance in chances.items():
            results[name].append((log_loss(users["back"], chance), chance.mean() / users["back"].mean()))
    for name, rows in results.items():
        losses, levels = np.transpose(rows)
        print(
            f"30 days, {name}: log loss {losses.mean():.4f}; predicted over observed {levels.min():.2f} to "
            f"{levels.max():.2f}, off by {np.abs(levels - 1).mean():.1%} on average"
        )


def main(folder):
    logging.getLogger("propense").setLevel(logging.ERROR)
    logs = {name: pl.read_parquet(folder / f"{name}.parquet") for name in CUTOFFS}
    visits = {name: peer.visits(log) for name, log in logs.items()}
    means = {
        name: pl.DataFrame([quarter(logs[name], visits[name], cutoff) for cutoff in cutoffs]).mean().row(0, named=True)
        for name, cutoffs in CUTOFFS.items()
    }
    print_lists(means)
    print_values(means)
    print_year(logs["online_retail_2"], visits["online_retail_2"])
    print_seasons(logs["online_retail_2"], visits["online_retail_2"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
