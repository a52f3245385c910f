"""What a column's values must be like for each role. A check returns an objection, or None if the values fit."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import polars as pl

from propense.core.errors import InputError
from propense.io.roles.evidence import Evidence, as_text
from propense.io.roles.meanings import is_negative_feedback, is_outcome, passive_actions, rows_matching
from propense.io.roles.names import NameMatch, currency_column, tiers_of, words_of
from propense.io.sources import open_table
from propense.io.table import Batch, quote_names
from propense.io.values.date_formats import DATE_ORDERS
from propense.io.values.dates import TimeEvidence, time_evidence, to_milliseconds, to_minutes
from propense.io.values.labels import LABEL_WORDS
from propense.io.values.numbers import NumberColumn

_LIKE_A_DATE = r"\d\d\d\d.*\D\d+\D|\d\D.*\D\d\d\d\d|\d+[-/]\d+[-/]\d|\D \d+:\d\d|^\d{8}"
_MIN_FILLED_SHARE = 0.5
"""Shops have guests, so a good user column may be a quarter empty."""
_MIN_IDS = 20
"""Fewer are tills, shops or accounts rather than people, if another column has more."""
_MIN_STEPS = 10
"""A pattern in repeated IDs, or in the changes within them, is believed only if there are this many."""
_GUESTS = ("0", "-1", "guest", "anonymous", "unknown")
_GUEST_RATIO = 10
"""An ID such as 0 stands for all guests if it has so many times the rows of any other."""
_NEARLY_ALL = 0.95
_MAX_FALLS_PER_RISE = 0.15
"""A running total falls now and then, because of refunds."""
_WIDEST_OFFSET = 14
"""The most hours by which a time zone differs from UTC."""
_MAX_RATING_VALUES = 11
"""The values on a scale of 0 to 10, or of half stars."""


class Severity(Enum):
    """What an objection means for a column that has a known name. One with a mere hint is passed over in any case."""

    DOUBT = auto()
    """The column is taken only if no other fits."""
    CONFLICT = auto()
    """Likewise, but if another fits, the user has to choose between them."""
    VETO = auto()
    """The column is never taken."""
    BLOCK = auto()
    """The column is never taken, and unless another fits, the user has to say what to do without it."""


@dataclass(frozen=True)
class Objection:
    """Why a column should not play a role."""

    severity: Severity
    reason: str
    """It follows the column's name in a message, as in ``'total' is a running total``. It may be empty."""


_NO_DATES = Objection(Severity.VETO, "holds no dates")


@dataclass(frozen=True)
class Candidate:
    """A column that is being checked for a role, with what is known of its table."""

    column: str
    sign: NameMatch
    evidence: Evidence
    settled: Mapping[str, str]
    """The column of each role that has been filled."""
    all_columns: list[str]
    date_order: str | None

    @property
    def values(self) -> pl.Series:
        """A sample of the column."""
        return self.evidence.values(self.column)

    def id_columns(self) -> list[str]:
        """Return the user and item columns, or before they are settled, the likeliest of each."""
        likeliest = (self.settled.get(role) or _first(self.all_columns, role) for role in ("user", "item"))
        return [name for name in likeliest if name and name != self.column]


def _first(columns: list[str], role: str) -> str:
    return next((tier.columns[0] for tier in tiers_of(columns, role)), "")


def check_id(candidate: Candidate) -> Objection | None:
    """Require of a user or an item that it is mostly filled, has many values, and comes back at other times."""
    ids = as_text(candidate.values)
    if objection := _check_filled(ids):
        # A sample may have missed the few values of a large table.
        if objection.severity is Severity.DOUBT and candidate.evidence.histories(candidate.column).height:
            return Objection(Severity.CONFLICT, "is empty in nearly all of the rows")
        return objection
    distinct = ids.drop_nulls().n_unique()
    if distinct < min(_MIN_IDS, ids.count() ** 0.5):
        return Objection(Severity.DOUBT, f"has only {distinct} different values")
    (commonest, max_rows), *others = ids.drop_nulls().alias("id").value_counts(sort=True).head(2).rows()
    if commonest.lower() in _GUESTS and others and max_rows > _GUEST_RATIO * others[0][1]:
        return Objection(Severity.CONFLICT, f"is {commonest!r} in {max_rows / len(ids):.0%} of the rows")
    columns = [candidate.column, *filter(None, [candidate.settled.get("time")])]
    if not _repeats(candidate.evidence.sample(*columns)) and not _repeats(candidate.evidence.histories(*columns)):
        return Objection(Severity.DOUBT, "never has the same value at two times")
    return None


def _check_filled(text: pl.Series) -> Objection | None:
    if not text.count():
        return Objection(Severity.DOUBT, "is empty")
    if text.count() < _MIN_FILLED_SHARE * len(text):
        return Objection(Severity.CONFLICT, f"is empty in {text.null_count() / len(text):.0%} of the rows")
    return None


def _repeats(rows: pl.DataFrame) -> bool:
    """Return whether an ID, in the first column, stands in two rows that differ in the second, if there is one."""
    rows = pl.DataFrame([values if values.dtype.is_temporal() else as_text(values) for values in rows])
    ids = (rows.unique() if rows.width > 1 else rows).to_series().drop_nulls()
    return ids.n_unique() < len(ids)


def check_time(candidate: Candidate) -> Objection | None:
    """Require of a time that it parses and, if only its values speak for it, that it varies within an ID."""
    values = candidate.values
    evidence = time_evidence(values)
    if evidence is TimeEvidence.CLOCK:
        return Objection(Severity.VETO, "holds times of day without dates")
    if candidate.sign is not NameMatch.KNOWN:
        if evidence is not TimeEvidence.DATES:
            return _NO_DATES
        return _check_filled(as_text(values)) or _check_varies_within_id(candidate)
    if evidence is not TimeEvidence.NONE:
        # In a table joined with the customers', what was created may be the account.
        return _check_varies_within_id(candidate) if "created" in words_of(candidate.column) else None
    # Taking what may be dates in an unknown format leads to an error that names the line and the value.
    text = as_text(values).drop_nulls()
    if 2 * text.str.contains(_LIKE_A_DATE).sum() >= len(text):
        return Objection(Severity.DOUBT, "holds no dates in a known format")
    return _NO_DATES


def is_day_of(dates: pl.Series, times: pl.Series) -> bool:
    """Return whether each date is the day of the time beside it, in some time zone."""
    for order in DATE_ORDERS:
        with suppress(InputError):
            days, moments = (
                to_minutes(Batch(column.to_frame(), str), column.name, "UTC", order) for column in (dates, times)
            )
            hours_into_day = ((moments - days) / 60).drop_nulls()
            if len(hours_into_day) and hours_into_day.is_between(-_WIDEST_OFFSET, 24 + _WIDEST_OFFSET).all():
                return True
    return False


def _check_varies_within_id(candidate: Candidate) -> Objection | None:
    """Object to a column such as a date of birth or an item's mean rating, which is the same in all of an ID's rows."""
    for id_column in candidate.id_columns():
        rows = candidate.evidence.sample(id_column, candidate.column)
        rows = pl.DataFrame(
            {"id_column": as_text(rows[id_column]), "value": as_text(rows[candidate.column])}
        ).drop_nulls()
        repeated = rows.group_by("id_column").agg(pl.len(), pl.n_unique("value")).filter(pl.col("len") > 1)
        if repeated.height >= _MIN_STEPS and (repeated["value"] == 1).all() and rows["value"].n_unique() > 1:
            return Objection(Severity.DOUBT, f"is the same in all rows of each {id_column!r}")
    return None


def check_clock(candidate: Candidate) -> Objection | None:
    """Require times of day, or under a name with ``hour``, whole hours."""
    if time_evidence(candidate.values) is TimeEvidence.CLOCK:
        return None
    hours = as_text(candidate.values).drop_nulls()
    if "hour" in words_of(candidate.column) and len(hours) and hours.str.contains(r"^([01]?\d|2[0-3])$").all():
        return None
    return Objection(Severity.VETO, "")


def check_amount(candidate: Candidate) -> Objection | None:
    """Require of an amount that it is a number, and belongs to the event rather than being a total of the user's."""
    if objection := check_price(candidate):
        return objection
    if candidate.sign is not NameMatch.KNOWN and (numbers_of(candidate.values).drop_nulls() == 0).all():
        return Objection(Severity.DOUBT, "is always 0")
    if objection := _check_differs_between_lines(candidate):
        return objection
    columns = candidate.settled["user"], candidate.settled["time"], candidate.column
    steps = _steps(candidate.evidence.sample(*columns), candidate.date_order)
    if steps["rises"].sum() > 2 * steps["falls"].sum():
        steps = _steps(candidate.evidence.histories(*columns), candidate.date_order)
        if _keeps_growing(steps):
            return Objection(Severity.VETO, "is a running total of each user")
    # A few plans' prices are the same in all of a user's rows too, but totals are nearly all different.
    if as_text(candidate.values).n_unique() > _MIN_IDS:
        return _check_varies_within_id(candidate)
    return None


def _check_differs_between_lines(candidate: Candidate) -> Objection | None:
    """Object to an order's total that stands on each of its lines, which differ in their prices or their items."""
    price = _first(candidate.all_columns, "price")
    line = price or _first(candidate.all_columns, "item")
    order = [candidate.settled[role] for role in ("user", "time", "clock") if role in candidate.settled]
    if not line or line in (*order, candidate.column):
        return None
    amount = pl.col(candidate.column)

    def has_one_amount_an_order(counted: str, lines: pl.Expr) -> bool:
        rows = pl.DataFrame(
            [as_text(values) for values in candidate.evidence.sample(*order, candidate.column, counted)]
        )
        rows = rows.drop_nulls().filter(amount.str.contains("[1-9]"))
        n_amounts = rows.group_by(order).agg(amount.n_unique(), _lines=lines).filter(pl.col("_lines") > 1)
        n_repeated = (n_amounts[candidate.column] == 1).sum()
        has_many_values = rows[candidate.column].n_unique() > _MIN_IDS
        return has_many_values and n_repeated >= max(_NEARLY_ALL * n_amounts.height, _MIN_STEPS)

    # The first test needs no further column to be read, and most logs fail it.
    if has_one_amount_an_order(candidate.column, pl.len()) and has_one_amount_an_order(line, pl.n_unique(line)):
        return Objection(Severity.VETO if price else Severity.BLOCK, "repeats an order's total on each of its lines")
    return None


def is_part_of(part: pl.Series, whole: pl.Series) -> bool:
    """Return whether one amount is smaller than another and hardly ever larger, as a subtotal is beside the total."""
    excess = (numbers_of(whole).abs().fill_null(0) - numbers_of(part).abs().fill_null(0)).to_numpy()
    return bool((excess > 0).any() and (excess[excess != 0] > 0).mean() >= _NEARLY_ALL)


def check_price(candidate: Candidate) -> Objection | None:
    """Require numbers in one currency."""
    if currency := currency_column(candidate.all_columns, candidate.column):
        codes = currencies(candidate.evidence.values(currency)).drop_nulls().unique().sort().to_list()
        if len(codes) > 1:
            return Objection(Severity.BLOCK, f"is in several currencies ({currency!r} has {quote_names(codes, 5)})")
    return _check_numbers(candidate)


def currencies(values: pl.Series) -> pl.Series:
    """Return currency codes in lower case, with null for empty cells."""
    return as_text(values).str.to_lowercase()


def _check_numbers(candidate: Candidate) -> Objection | None:
    text = as_text(candidate.values).drop_nulls()
    if 2 * numbers_of(text).count() <= len(text):
        return Objection(Severity.DOUBT, "holds no numbers")
    return None


def numbers_of(values: pl.Series) -> pl.Series:
    """Read a sample as numbers, with null for anything else. A doubtful mark is taken as a decimal point."""
    if values.dtype.is_numeric():
        return values.cast(pl.Float64).fill_nan(None)
    text = as_text(values).alias("values")
    return NumberColumn(open_table(text.to_frame()), "values", None, ".").parse(text)[0]


def _steps(rows: pl.DataFrame, date_order: str | None) -> pl.DataFrame:
    """Count each user's rises and falls from one time to the next. `rows` has the user, the time and the amount."""
    user, time, amount = rows.get_columns()
    try:
        times = to_milliseconds(Batch(rows, str), time.name, "UTC", date_order)
    except InputError:  # Reading the log will name the line.
        times = pl.repeat(None, rows.height, dtype=pl.Int64, eager=True)
    frame = pl.DataFrame({"user": as_text(user), "time": times, "amount": numbers_of(amount)}).drop_nulls()
    value = pl.col("amount")
    by_time = frame.filter(value > 0).group_by("user", "time").agg(value.max()).sort("time")
    if 10 * (by_time["amount"].diff() < 0).sum() < by_time.height and by_time.height > 2 * _MIN_STEPS:
        by_time = by_time.clear()  # What rises from one user's row to another's is a price, and nobody's total.
    return by_time.group_by("user").agg(
        rises=(value.diff() > 0).sum(), falls=(value.diff() < 0).sum(), growth=value.last() / value.first()
    )


def _keeps_growing(steps: pl.DataFrame) -> bool:
    """Return whether users' values rise again and again, and fall only as often as refunds would make them.

    Prices that go up, and upgrades, never fall either. But those happen once, or in small steps.
    """
    rises = int(steps["rises"].sum())
    risen = steps.filter(pl.col("rises") > 0)
    doubled_in_steps = ((risen["rises"] >= 2) & (risen["growth"] >= 2)).sum()
    seldom_falls = steps["falls"].sum() <= _MAX_FALLS_PER_RISE * rises
    return rises >= _MIN_STEPS and seldom_falls and 4 * doubled_in_steps >= risen.height


def check_rating(candidate: Candidate) -> Objection | None:
    """Require of a rating that it is a number that users gave, and not the item's average."""
    if objection := _check_numbers(candidate):
        return Objection(Severity.VETO, objection.reason)
    n_values = numbers_of(candidate.values).drop_nulls().n_unique()
    if n_values > 2 and (objection := _check_varies_within_id(candidate)):
        return Objection(Severity.VETO, objection.reason) if n_values > _MAX_RATING_VALUES else objection
    return None


def check_action(candidate: Candidate) -> Objection | None:
    """Require, under a name that is only a hint, that some values are refunds, messages or dislikes."""
    actions = as_text(candidate.values).drop_nulls().unique().to_list()
    return None if passive_actions(actions) or any(map(is_negative_feedback, actions)) else Objection(Severity.VETO, "")


def check_label(candidate: Candidate) -> Objection | None:
    """Require of a label that it says yes or no."""
    if not as_text(candidate.values).drop_nulls().str.to_lowercase().is_in(LABEL_WORDS).all():
        return Objection(Severity.DOUBT, "holds more than yes and no")
    return None


def check_status(candidate: Candidate) -> Objection | None:
    """Require that a status is a payment's. Where a login or an upload failed, the user was there all the same."""
    has_amounts = "amount" in candidate.settled or "price" in candidate.settled
    is_telling = is_outcome if has_amounts else lambda status: words_of(status) == ("paid",)
    return None if rows_matching(candidate.values, is_telling).any() else Objection(Severity.VETO, "")


CHECKS: Mapping[str, Callable[[Candidate], Objection | None]] = {
    "user": check_id,
    "item": check_id,
    "time": check_time,
    "users-time": check_time,
    "clock": check_clock,
    "action": check_action,
    "amount": check_amount,
    "price": check_price,
    "rating": check_rating,
    "label": check_label,
    "status": check_status,
}
"""A role that is not listed goes by its name alone."""
