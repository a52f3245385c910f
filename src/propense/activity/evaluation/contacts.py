"""Contact lists: a control group to leave alone, and afterwards whether contacting the others helped."""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.labels import window_totals
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.features.visits import SnapshotRows, age_recency_count, totals_between, visits_of
from propense.core.arrays import Array, Bools, Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform, stable_hash
from propense.core.progress import counted, note
from propense.io.roles import RoleResolver
from propense.io.sources import Source, open_table
from propense.io.table import Table, normalise_name
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_minutes
from propense.io.values.days import MINUTES_PER_DAY, to_date
from propense.io.values.ids import check_ids, id_text
from propense.io.values.labels import LabelColumn
from propense.io.values.numbers import NumberColumn
from propense.metrics.differences import difference_of_means, difference_of_rates, rank_sum_p_value
from propense.metrics.intervals import Estimate

_HOLDOUT_SALT = 1 << 40
"""Keeps the control group independent of all sampling in training."""
_SEEDS_TRIED = 100
_MAX_STANDARD_ERRORS = 3.5
"""How far a control group's size may be from the share that its users' hashes imply."""
_FALSE_ALARMS = 0.005
"""The share of random control groups that are taken for chosen ones."""
_ABSENT_BEYOND_CHANCE = 50
"""If none of so many listed users is in a log, its IDs are wrong, even if it covers only the days after the list."""

_SCORES = {
    "probability": "their probabilities",
    "score": "their scores",
    "expected": "their expected totals",
    "lapseprobability": "their chances of a lapse",
    "atrisk": "their value at risk",
}
"""Columns that ``score`` writes, and so were known before any contact, with their words in a message."""
_UNSEEN = {
    "their recent returns": 0.0,
    "their number of visits": 0.0,
    "their last visits": np.inf,
    "their first visits": -1.0,
    "their spend": 0.0,
}
"""The past of a user whom the log lacks."""


def is_held_out(users: pl.Series, share: float, seed: int) -> Bools:
    """Mark about `share` of the users as a control group.

    That depends only on the text of the ID and on the `seed`. So it stays the same from day to day.
    """
    if not 0 < share < 1:
        raise InputError(f"--holdout takes a share between 0 and 1, such as 0.1; not {share}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"--seed takes a whole number from 0 to {2**31 - 1}, not {seed}.")
    return _holdout_uniforms(stable_hash(users), seed) < share


def _holdout_uniforms(hashes: Array, seed: int) -> Floats:
    """Return a number from 0 to 1 for each user's hash. The users with the lowest are the control group."""
    return hash_uniform(hashes, _HOLDOUT_SALT + seed)


@dataclass(frozen=True)
class Effect:
    """The mean outcome of each group, and that of the contacted less that of the control with its 95% interval."""

    contacted: float
    control: float
    difference: Estimate


@dataclass(frozen=True)
class ContactEffect:
    """What the users of a list did in the horizon after it, as `ActivityModel.evaluate_list` returns it.

    Attributes:
        question: The outcome in words, such as "back within 7 days".
        as_of: The list's day.
        contacted: The number of users outside the holdout.
        control: The number of users in it.
        returns: The share of each group that came back.
        spend: Each group's mean amount, or None if the log has no amounts.
        imbalance: What the groups differed in before the list's day, beyond chance. If there is anything, the
            differences are no effects.
        is_checked: False if nothing shows how the groups were chosen, or what they were like beforehand.
    """

    question: str
    as_of: dt.date
    contacted: int
    control: int
    returns: Effect
    spend: Effect | None
    imbalance: str | None = None
    is_checked: bool = True

    def summary(self) -> str:
        """Return the figures in plain words, and a verdict on whether contacting helped."""
        returns = self.returns.difference
        spend = self.spend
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
        """Return the figures as plain values, ready for JSON."""
        return asdict(self) | {"as_of": str(self.as_of)}


def contact_effect(source: Source, log: EventLog, target_spec: TargetSpec, executor: Executor) -> ContactEffect:
    """Compare the contacted users of the list in `source` with its control group.

    The log needs only the days after the list. A user whom it lacks did not come back.
    """
    contacts, day = _read_list(source, log)
    _check_coverage(log, day, target_spec.horizon)
    has_past = log.first_day < day
    snapshots = Snapshots(log, target_spec)
    outcomes = pl.concat(executor.map(lambda histories: _outcomes(snapshots, histories, day), log.partitions))
    contacts = _join_outcomes(contacts, outcomes, has_past=has_past)

    is_control = contacts["holdout"].to_numpy()
    returned = contacts["returned"].cast(pl.Float64).fill_null(0).to_numpy()
    spend = contacts["spend"].cast(pl.Float64).fill_null(0).to_numpy()

    def effect(values: Floats, difference: Callable[[Floats, Floats], Estimate]) -> Effect:
        contacted, control = values[~is_control], values[is_control]
        return Effect(
            contacted=float(contacted.mean()), control=float(control.mean()), difference=difference(contacted, control)
        )

    covariates = _covariates(contacts, has_past=has_past)
    is_random = _is_hashed_holdout(contacts["user"], is_control)
    return ContactEffect(
        question=target_spec.describe(),
        as_of=to_date(day),
        contacted=int(np.count_nonzero(~is_control)),
        control=int(np.count_nonzero(is_control)),
        returns=effect(returned, difference_of_rates),
        spend=effect(spend, difference_of_means) if log.has_amounts else None,
        imbalance=None if is_random else imbalance(covariates, is_control),
        is_checked=is_random or bool(covariates),
    )


def _check_coverage(log: EventLog, day: int, horizon: int) -> None:
    """Refuse a log that lacks some of the `horizon` days after the list's `day`."""
    if log.first_day > day + 1 or log.last_day < day + horizon:
        raise InputError(
            f"Grading the list of {to_date(day)} needs the events from {to_date(day + 1)} to "
            f"{to_date(day + horizon)}. The log runs from {to_date(log.first_day)} to {to_date(log.last_day)}."
        )
    rows_by_day = log.volume.on(day + np.arange(1, horizon + 1))
    usual = np.median(rows_by_day)
    # Under half a usual day, by three standard errors of a Poisson count.
    if log.first_day > day and rows_by_day[0] < usual / 2 - 3 * np.sqrt(usual):
        raise InputError(f"The log seems to start in the middle of {to_date(day + 1)}. Export from {to_date(day)} on.")


def _outcomes(snapshots: Snapshots, histories: Histories, day: int) -> pl.DataFrame:
    """Return what each user did in the horizon after `day`, and the columns of `_UNSEEN` from before it."""
    horizon = snapshots.target_spec.horizon
    visits = visits_of(histories, ~snapshots.is_passive, detailed=True)
    returns = visits_of(histories, snapshots.is_target) if snapshots.target_spec.target_actions else visits
    n_users = len(histories.users)
    rows = SnapshotRows(starts=np.arange(n_users + 1), days=np.full(n_users, day, np.int32))
    spend = window_totals(visits, visits.amounts, rows, horizon)
    if histories.refunds:
        refunds = visits_of(histories.refunds, np.ones_like(snapshots.is_passive), detailed=True)
        spend += window_totals(refunds, refunds.amounts, rows, horizon)
    day_before = rows._replace(days=rows.days - 1)  # A contact may be answered on the list's very day.
    age, recency, count = age_recency_count(visits, day_before)
    return pl.DataFrame(
        {
            "user": histories.users,
            "returned": window_totals(returns, returns.events, rows, horizon) > 0,
            "spend": spend,
            "their recent returns": totals_between(returns, returns.events, day_before, -horizon, 0),
            "their number of visits": count,
            "their last visits": np.where(count > 0, recency, np.inf),
            "their first visits": np.where(count > 0, age, -1),
            "their spend": totals_between(visits, visits.amounts, day_before, snapshots.log.first_day - day, 0),
        }
    )


def _join_outcomes(contacts: pl.DataFrame, outcomes: pl.DataFrame, *, has_past: bool) -> pl.DataFrame:
    """Give each listed user their outcomes, which are null if the log lacks them."""
    # CSV output puts an apostrophe before an ID that a spreadsheet would run.
    user = pl.col("user")
    unescaped = pl.when(user.is_in(outcomes["user"].implode())).then(user).otherwise(user.str.strip_prefix("'"))
    joined = contacts.with_columns(unescaped).join(outcomes, "user", "left").sort("user")
    n_absent = joined["returned"].null_count()
    if n_absent == joined.height and (has_past or n_absent >= _ABSENT_BEYOND_CHANCE):
        raise InputError(f"No user of the list is in the log. The list has {joined['user'][0]!r}, for one.")
    if n_absent and has_past:
        note(f"The log lacks {counted(n_absent, 'user')} of the list. They count as not back.")
    return joined


def _covariates(contacts: pl.DataFrame, *, has_past: bool) -> dict[str, Floats]:
    """Return what was known of each user before the contact: the list's scores, and the log's earlier days."""
    covariates = {name: contacts[name].to_numpy() for name in _SCORES.values() if name in contacts.columns}
    if has_past:
        covariates |= {name: contacts[name].fill_null(unseen).to_numpy() for name, unseen in _UNSEEN.items()}
    return covariates


def _is_hashed_holdout(users: pl.Series, is_control: Bools) -> bool:
    """Tell whether `is_held_out` made these groups, with one of the first seeds, and neither was thinned since.

    Such groups are random even if they differ before the list's day, as they do once earlier lists have had an effect.
    """
    hashes = stable_hash(users)
    for seed in range(_SEEDS_TRIED):
        uniforms = _holdout_uniforms(hashes, seed)
        share = uniforms[is_control].max()
        if share < uniforms[~is_control].min():
            error = np.sqrt(share * (1 - share) / len(uniforms))
            return bool(abs(is_control.mean() - share) <= _MAX_STANDARD_ERRORS * error)
    return False


def imbalance(covariates: Mapping[str, Floats], is_control: Bools) -> str | None:
    """Return the covariate in which the groups differ most, if chance does not explain it. NaN is no value."""
    p_values = {}
    for name, values in covariates.items():
        known = ~np.isnan(values)
        p_values[name] = rank_sum_p_value(values[known & ~is_control], values[known & is_control])
    if not p_values or min(p_values.values()) > _FALSE_ALARMS / len(p_values):
        return None
    return min(p_values, key=p_values.__getitem__)


def _read_list(source: Source, log: EventLog) -> tuple[pl.DataFrame, int]:
    """Return a list's columns ``user`` and ``holdout`` with any scores, and its day."""
    table = open_table(source, log.columns.encoding)
    frames = list(_list_batches(table, log))
    if frames:
        contacts = pl.concat(frames).unique(["user", "day", "holdout"], keep="first")
    else:
        contacts = pl.DataFrame({"user": [], "day": [], "holdout": []})
    n_control = contacts["holdout"].sum() or 0
    if min(n_control, contacts.height - n_control) < 2:
        raise InputError(f"{table.name} needs at least two users in the holdout and two outside it.")
    if contacts["day"].n_unique() > 1 or contacts["user"].is_duplicated().any():
        raise InputError(f"{table.name} must be one day's list, with each user once. Grade several lists one by one.")
    return contacts, contacts["day"][0]


def _list_batches(table: Table, log: EventLog) -> Iterator[pl.DataFrame]:
    """Yield the rows of a list that have a user, typed. Scores are named by their words in `_SCORES`."""
    names = {normalise_name(name): name for name in table.columns}
    if "holdout" not in names or "asof" not in names:
        raise InputError(f"{table.name} needs the columns 'as_of' and 'holdout', as 'score --holdout 0.1' writes them.")
    user = names.get(normalise_name(log.columns.user or "")) or RoleResolver(table, {"user": None}).require("user")
    holdout = LabelColumn(names["holdout"])
    date_order = find_date_order(table, names["asof"], log.columns.date_order)
    scores = {names[key]: words for key, words in _SCORES.items() if key in names}
    for batch in table.batches([user, names["asof"], names["holdout"], *scores]):
        check_ids(batch, user)
        frame = pl.DataFrame(
            {
                "user": id_text(batch.frame[user]),
                "day": to_minutes(batch, names["asof"], "UTC", date_order) // MINUTES_PER_DAY,
                "holdout": holdout.read(batch),
            }
        )
        for column, name in ("day", names["asof"]), ("holdout", names["holdout"]):
            is_missing = frame[column].is_null() & frame["user"].is_not_null()
            batch.refuse(name, is_missing, "is empty, and every user needs it.")
        for name, words in scores.items():
            values, _ = NumberColumn(table, name, None, ".").parse(batch.frame[name])
            frame = frame.with_columns(values.alias(words))
        yield frame.drop_nulls("user")
