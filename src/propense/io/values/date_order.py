"""Whether dates such as ``05/09/2026`` put the day, the month or the year first, in each file of a table."""

import datetime as dt
import re
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self, TypeAlias

import numpy as np

from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.io.file_runs import file_of
from propense.io.table import Batch

Dates: TypeAlias = Sequence[str]
"""Distinct dates in either order, without their times of day."""

_WORDS = {"dmy": "the day", "mdy": "the month", "ymd": "the year"}
_TELLING_DATES = 20
"""With a year of two digits, fewer dates such as 26/05/01 do not yet show which number varies from day to day."""
_NEAR_DAYS = 7
_FAR_DAYS = 28
"""Read in the wrong order, the days of one week fall a month or more apart."""


class OrderByFile(str):
    """The order of the first file, in a table whose files differ. A model stores only the plain string."""

    __slots__ = ("files",)
    files: Mapping[str, str]

    @classmethod
    def of(cls, files: Mapping[str, str]) -> Self:
        """Make one from each file's name and order."""
        order = cls(next(iter(files.values())))
        order.files = files
        return order


def order_at(batch: Batch, order: str | None) -> str | None:
    """Return the order of the file in which the batch starts."""
    if isinstance(order, OrderByFile) and batch.frame.height:
        return order.files.get(file_of(batch), str(order))
    return order


def is_settled(dates: Dates) -> bool:
    """Return whether these distinct dates tell their order, so that no more need be read."""
    return (len(dates) >= _TELLING_DATES or has_full_years(dates)) and _order_of(dates) is not None


def settle(dates_by_file: Mapping[str, Dates], usual: str | None, source: str) -> str | None:
    """Return the order of a table, from the distinct dates of each file that has any in either order.

    A file whose dates fit both orders follows the others, if they agree and it does not look wrong that way. Where no
    file tells, `usual` decides. `source` names the column in errors.
    """
    usual = None if usual is None else str(usual)
    orders = _orders_that_dates_tell(dates_by_file)
    ambiguous_files = [name for name in dates_by_file if name not in orders]
    if not orders:
        if ambiguous_files and not usual:
            example = dates_by_file[ambiguous_files[0]][0]
            raise InputError(
                f"{source}: dates such as {example!r} fit both day-first and month-first. "
                "Decide with --date-order dmy, mdy or ymd."
            )
        return usual
    file_by_order = {order: name for name, order in orders.items()}
    evidence = " and ".join(f"{name} puts {_WORDS[order]} first" for order, name in file_by_order.items())
    if len(file_by_order) > 1:
        if ambiguous_files:
            raise InputError(
                f"{source}: {evidence}, and the dates of {_named(ambiguous_files)} fit both. Since --date-order "
                "holds for every file, write those dates as 2026-09-05."
            )
        return OrderByFile.of(orders)
    (order,) = file_by_order
    if order != "ymd" and (doubtful := _doubtful_files(dates_by_file, ambiguous_files, order)):
        raise InputError(
            f"{source}: {evidence}, but dates such as {dates_by_file[doubtful[0]][0]!r} in {_named(doubtful)} "
            f"fit both orders and look like the other. If they put {_WORDS[order]} first too, pass "
            f"--date-order {order}. If not, write them as 2026-09-05."
        )
    return order


def _named(files: Sequence[str]) -> str:
    return files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1:,} more"


def _orders_that_dates_tell(dates_by_file: Mapping[str, Dates]) -> dict[str, str]:
    # The file of one day cannot show that 26/05/01 starts with its year, but the files of several days can.
    short_dates: Dates = []
    for dates in dates_by_file.values():
        if not has_full_years(dates):
            short_dates = list(dict.fromkeys([*short_dates, *dates]))
            if is_settled(short_dates):
                break
    is_year_first = _order_of(short_dates) == "ymd"
    orders = {
        name: "ymd" if is_year_first and not has_full_years(dates) else _order_of(dates)
        for name, dates in dates_by_file.items()
    }
    return {name: order for name, order in orders.items() if order}


def has_full_years(dates: Dates) -> bool:
    """Return whether any date ends in a year of four digits."""
    return any(date[-4:].isdigit() for date in dates)


def _numbers(date: str) -> list[int]:
    return [int(number) for number in re.split(r"\D", date)]


def _order_of(dates: Dates) -> str | None:
    numbers = list(map(_numbers, dates))
    firsts, seconds = ({date[position] for date in numbers} for position in (0, 1))
    # In 26/05/01 it is the last number that varies from day to day.
    if len({last for _, _, last in numbers if last < 100}) > max(3, len(firsts), len(seconds)):
        return "ymd"
    votes = ["dmy" if first > 12 else "mdy" for first, second, _ in numbers if max(first, second) > 12]
    return statistics.mode(votes) if votes else None  # The first breaks a tie.


def _doubtful_files(dates_by_file: Mapping[str, Dates], ambiguous_files: Sequence[str], order: str) -> list[str]:
    """Return the ambiguous files whose days lie scattered under `order`, and close together under the other order."""
    if not ambiguous_files:
        return []
    other_order = "mdy" if order == "dmy" else "dmy"
    all_days = _day_numbers(list({date for dates in dates_by_file.values() for date in dates}), order)
    doubtful = []
    for name in ambiguous_files:
        days, other_days = (_day_numbers(dates_by_file[name], reading) for reading in (order, other_order))
        rest = np.setdiff1d(all_days, days)
        if len(days) and len(rest) and _gap(days, rest) >= _FAR_DAYS and _gap(other_days, rest) <= _NEAR_DAYS:
            doubtful.append(name)
    return doubtful


def _gap(days: Ints, rest: Ints) -> float:
    """Return the typical gap between a file's days or, if it has only one, the gap to the rest of the table."""
    return float(np.median(np.diff(days)) if len(days) > 1 else np.abs(rest - days[0]).min())


def _day_numbers(dates: Dates, order: str) -> Ints:
    """Return the sorted days that the dates stand for. What is no date is left for the parser to report."""
    days = []
    for first, second, year in map(_numbers, dates):
        day, month = (first, second) if order == "dmy" else (second, first)
        with suppress(ValueError):
            days.append(dt.date(year if year >= 100 else 2000 + year, month, day).toordinal())
    return np.unique(np.array(days, np.int64))
