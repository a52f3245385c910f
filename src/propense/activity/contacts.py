"""Contact lists: a control group to leave alone, and afterwards whether contacting the others helped."""

import datetime as dt
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from propense.activity.balance import holdout_lots, imbalance, is_drawn_by_score
from propense.activity.events.history import EventLog, Histories
from propense.activity.features.labels import totals_ahead
from propense.activity.features.rhythm import history_of
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec, among
from propense.activity.features.visits import SnapshotRows, totals_between, visits_of
from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import stable_hash
from propense.core.progress import counted, note
from propense.io.roles import Resolver
from propense.io.sources import Source, open_table
from propense.io.table import normalise_name
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_minutes
from propense.io.values.days import MINUTES_A_DAY, to_date
from propense.io.values.ids import check_ids, id_text
from propense.io.values.labels import LabelColumn
from propense.io.values.numbers import NumberColumn
from propense.metrics.differences import difference_of_means, difference_of_rates
from propense.metrics.intervals import Estimate

_SCORES = {
    "probability": "their probabilities",
    "score": "their scores",
    "expected": "their expected totals",
    "atrisk": "their value at risk",
}
"""Columns that ``score`` writes, and so were known before any contact."""
_UNSEEN = {
    "their recent returns": 0.0,
    "their number of visits": 0.0,
    "their last visits": np.inf,
    "their first visits": -1.0,
    "their spend": 0.0,
}
"""The past of a user whom the log lacks."""


def with_holdout(scores: pl.DataFrame, share: float, seed: int) -> pl.DataFrame:
    """With ``holdout``, which depends only on the user's ID and the seed, and so stays the same from day to day."""
    if not 0 < share < 1:
        raise InputError(f"--holdout takes a share between 0 and 1, such as 0.1; not {share}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"--seed takes a whole number from 0 to {2**31 - 1}, not {seed}.")
    return scores.with_columns(holdout=holdout_lots(stable_hash(id_text(scores.to_series())), seed) < share)


@dataclass(frozen=True)
class Effect:
    """The mean of both groups, and that of the contacted less that of the control."""

    contacted: float
    control: float
    difference: Estimate


@dataclass(frozen=True)
class ContactEffect:
    """What the users of a list did in the horizon after it."""

    question: str
    as_of: dt.date
    contacted: int
    control: int
    returns: Effect
    spend: Effect | None
    imbalance: str | None = None
    """What the groups differed in before the list's day, beyond chance. The differences are then no effects."""
    is_checked: bool = True
    """False if nothing shows how the groups were drawn, or what they were like beforehand."""

    def summary(self) -> str:
        """The figures in plain words."""
        returns, spend = self.returns.difference, self.spend
        lines = [
            f"The list of {self.as_of}: {counted(self.contacted, 'user')} contacted, {self.control:,} left alone.",
            f"{self.returns.contacted:.1%} of the contacted were {self.question}, and {self.returns.control:.1%} of "
            f"the others: {100 * returns.value:+.1f} points "
            f"(95% interval: {100 * returns.low:+.1f} to {100 * returns.high:+.1f}).",
        ]
        if spend:
            lines.append(
                f"The contacted spent {spend.contacted:,.2f} each, and the others {spend.control:,.2f}: "
                f"{spend.difference.value:+,.2f} ({spend.difference.low:+,.2f} to {spend.difference.high:+,.2f})."
            )
        if self.imbalance:
            lines.append(
                f"No verdict: the groups already differed before {self.as_of}, in {self.imbalance}, so these figures "
                "do not show what contacting did. Draw the control group at random, as 'score --holdout 0.1' does."
            )
        elif returns.low > 0:
            low, high = returns.low * self.contacted, returns.high * self.contacted
            lines.append(f"Contacting helped, beyond noise: between {low:,.0f} and {high:,.0f} more users came back.")
        elif returns.high < 0:
            lines.append("Contacting did harm: fewer came back.")
        else:
            lines.append(
                "The difference in returns is within noise. A longer list or a larger holdout would tell more."
            )
        if not self.is_checked:
            lines.append(
                f"That holds only if the control group was drawn at random. A log that starts before {self.as_of} "
                "lets this be checked."
            )
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, ready for JSON."""
        return asdict(self) | {"as_of": str(self.as_of)}


def contact_effect(source: Source, log: EventLog, question: TargetSpec, executor: Executor) -> ContactEffect:
    """The log needs only the days after the list. A user whom it lacks did not come back."""
    listed, day = _read_list(source, log)
    if log.first_day > day + 1 or log.last_day < day + question.horizon:
        raise InputError(
            f"Grading the list of {to_date(day)} needs the events from {to_date(day + 1)} to "
            f"{to_date(day + question.horizon)}. The log runs from {to_date(log.first_day)} to {to_date(log.last_day)}."
        )
    by_day = log.volume.on(day + np.arange(1, question.horizon + 1))
    if log.first_day > day and by_day[0] < np.median(by_day) / 2 - 3 * np.sqrt(np.median(by_day)):
        raise InputError(f"The log seems to start in the middle of {to_date(day + 1)}. Export from {to_date(day)} on.")
    is_visit = ~Snapshots(log, question).is_passive

    def of_partition(histories: Histories) -> pl.DataFrame:
        visits = visits_of(histories, is_visit, detailed=True)
        returns = visits_of(histories, among(log, question.target_actions)) if question.target_actions else visits
        rows = SnapshotRows(np.arange(len(histories.users) + 1), np.full(len(histories.users), day, np.int32))
        back = totals_ahead(returns, returns.events, rows, question.horizon) > 0
        spend = totals_ahead(visits, visits.amounts, rows, question.horizon)
        if histories.refunds:
            refunds = visits_of(histories.refunds, np.ones_like(is_visit), detailed=True)
            spend += totals_ahead(refunds, refunds.amounts, rows, question.horizon)
        outcomes = {"user": histories.users, "back": back, "spend": spend}
        eve = rows._replace(days=rows.days - 1)  # A contact may be answered on the list's own day.
        age, recency, count = history_of(visits, eve)
        before = {
            "their recent returns": totals_between(returns, returns.events, eve, -question.horizon, 0),
            "their number of visits": count,
            "their last visits": np.where(count > 0, recency, np.inf),
            "their first visits": np.where(count > 0, age, -1),
            "their spend": totals_between(visits, visits.amounts, eve, log.first_day - day, 0),
        }
        return pl.DataFrame(outcomes | before)

    outcomes = pl.concat(executor.map(of_partition, log.partitions))
    # CSV output puts an apostrophe before an ID that a spreadsheet would run.
    user = pl.col("user")
    listed = listed.with_columns(
        pl.when(user.is_in(outcomes["user"].implode())).then(user).otherwise(user.str.strip_prefix("'"))
    )
    listed = listed.join(outcomes, "user", "left").sort("user")
    unknown, has_past = listed["back"].null_count(), log.first_day < day
    if unknown == listed.height and (has_past or unknown >= 50):
        raise InputError(f"No user of the list is in the log. The list has {listed['user'][0]!r}, for one.")
    if unknown and has_past:
        note(f"The log lacks {counted(unknown, 'user')} of the list. They count as not back.")

    def both(column: str) -> list[Floats]:
        return [listed.filter(holdout=own)[column].cast(pl.Float64).fill_null(0).to_numpy() for own in (False, True)]

    (back, back_alone), (spend, spend_alone) = both("back"), both("spend")
    returns = Effect(float(back.mean()), float(back_alone.mean()), difference_of_rates(back, back_alone))
    spent = Effect(float(spend.mean()), float(spend_alone.mean()), difference_of_means(spend, spend_alone))
    is_control = listed["holdout"].to_numpy()
    covariates = _covariates(listed, has_past=has_past)
    is_random = is_drawn_by_score(listed["user"], is_control)
    return ContactEffect(
        question=question.describe(),
        as_of=to_date(day),
        contacted=len(back),
        control=len(back_alone),
        returns=returns,
        spend=spent if log.has_amounts else None,
        imbalance=None if is_random else imbalance(covariates, is_control),
        is_checked=is_random or bool(covariates),
    )


def _covariates(listed: pl.DataFrame, *, has_past: bool) -> dict[str, Floats]:
    """Return what was known of each user before the contact: the list's scores, and the log's earlier days."""
    covariates = {name: listed[name].to_numpy() for name in _SCORES.values() if name in listed.columns}
    if has_past:
        covariates |= {name: listed[name].fill_null(unseen).to_numpy() for name, unseen in _UNSEEN.items()}
    return covariates


def _read_list(source: Source, log: EventLog) -> tuple[pl.DataFrame, int]:
    """Return its ``user``, its ``holdout`` and its scores, and its day."""
    table = open_table(source, log.columns.encoding)
    names = {normalise_name(name): name for name in table.columns}
    if "holdout" not in names or "asof" not in names:
        raise InputError(f"{table.name} needs the columns 'as_of' and 'holdout', as 'score --holdout 0.1' writes them.")
    user = names.get(normalise_name(log.columns.user or "")) or Resolver(table, {"user": None}).require("user")
    holdout, order, frames = (
        LabelColumn(names["holdout"]),
        find_date_order(table, names["asof"], log.columns.date_order),
        [],
    )
    scores = {names[key]: described for key, described in _SCORES.items() if key in names}
    for batch in table.batches([user, names["asof"], names["holdout"], *scores]):
        check_ids(batch, user)
        own = {
            "user": id_text(batch.frame[user]),
            "day": to_minutes(batch, names["asof"], "UTC", order) // MINUTES_A_DAY,
        }
        frame = pl.DataFrame(own | {"holdout": holdout.read(batch)})
        for column, name in ("day", names["asof"]), ("holdout", names["holdout"]):
            batch.refuse(
                name, frame[column].is_null() & frame["user"].is_not_null(), "is empty, and every user needs it."
            )
        for name, described in scores.items():
            values, _ = NumberColumn(table, name, None, ".").parse(batch.frame[name])
            frame = frame.with_columns(values.alias(described))
        frames.append(frame.drop_nulls("user"))
    listed = (
        pl.concat(frames).unique(["user", "day", "holdout"], keep="first")
        if frames
        else pl.DataFrame({"user": [], "day": [], "holdout": []})
    )
    if min(listed["holdout"].sum() or 0, listed.height - (listed["holdout"].sum() or 0)) < 2:
        raise InputError(f"{table.name} needs at least two users in the holdout and two outside it.")
    if listed["day"].n_unique() > 1 or listed["user"].is_duplicated().any():
        raise InputError(f"{table.name} must be one day's list, with each user once. Grade several lists one by one.")
    return listed, listed["day"][0]
