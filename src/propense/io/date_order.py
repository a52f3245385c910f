"""Whether dates such as ``05/09/2026`` put the day, the month or the year first, in each file of a table."""

import datetime as dt
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import polars as pl

from propense.arrays import Ints
from propense.errors import InputError
from propense.io.runs import file_of
from propense.io.table import Batch

_WORDS = {"dmy": "the day", "mdy": "the month", "ymd": "the year"}
_TELLING_DATES = 20
"""With a year of two digits, fewer dates such as 26/05/01 do not yet show which number varies from day to day."""
_NEAR_DAYS, _FAR_DAYS = 7, 28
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


def is_settled(dates: pl.Series) -> bool:
    """Return whether these distinct dates tell their order, so that no more need be read."""
    return (len(dates) >= _TELLING_DATES or _has_full_years(dates)) and _order_of(dates) is not None


def settle(dates_by_file: Mapping[str, pl.Series], usual: str | None, source: str) -> str | None:
    """Return the order of a table, from the distinct dates of each file that has any in either order.

    A file whose dates fit both orders follows the others, if they agree and it does not look wrong that way. Where no
    file tells, `usual` decides. `source` names the column in errors.
    """
    usual = None if usual is None else str(usual)
    orders = _orders_that_dates_tell(dates_by_file)
    open_files = [name for name in dates_by_file if name not in orders]
    if not orders:
        if open_files and not usual:
            raise InputError(
                f"{source}: dates such as {dates_by_file[open_files[0]][0]!r} fit both day-first and month-first. "
                "Decide with --date-order dmy, mdy or ymd."
            )
        return usual
    file_by_order = {order: name for name, order in orders.items()}
    evidence = " and ".join(f"{name} puts {_WORDS[order]} first" for order, name in file_by_order.items())
    if len(file_by_order) > 1:
        if open_files:
            raise InputError(
                f"{source}: {evidence}, and the dates of {_named(open_files)} fit both. Since --date-order "
                "holds for every file, write those dates as 2026-09-05."
            )
        return OrderByFile.of(orders)
    (order,) = file_by_order
    if order != "ymd" and (doubtful := _doubtful_files(dates_by_file, open_files, order)):
        raise InputError(
            f"{source}: {evidence}, but dates such as {dates_by_file[doubtful[0]][0]!r} in {_named(doubtful)} "
            f"fit both orders and look like the other. If they put {_WORDS[order]} first too, pass "
            f"--date-order {order}. If not, write them as 2026-09-05."
        )
    return order


def _named(files: Sequence[str]) -> str:
    return files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1:,} more"


def _orders_that_dates_tell(dates_by_file: Mapping[str, pl.Series]) -> dict[str, str]:
    # The file of one day cannot show that 26/05/01 starts with its year, but the files of several days can.
    short_dates = pl.Series(dtype=pl.String)
    for dates in dates_by_file.values():
        if not _has_full_years(dates):
            short_dates = short_dates.append(dates).unique(maintain_order=True)
            if is_settled(short_dates):
                break
    is_year_first = _order_of(short_dates) == "ymd"
    orders = {
        name: "ymd" if is_year_first and not _has_full_years(dates) else _order_of(dates)
        for name, dates in dates_by_file.items()
    }
    return {name: order for name, order in orders.items() if order}


def _has_full_years(dates: pl.Series) -> bool:
    return dates.str.contains(r"\d{4}$").any()


def _order_of(dates: pl.Series) -> str | None:
    first, second = (dates.str.extract(r"^(\d+)\D(\d+)", group).cast(pl.Int8) for group in (1, 2))
    years = dates.str.extract(r"\D(\d\d)$").drop_nulls()
    # In 26/05/01 it is the last number that varies from day to day.
    if years.n_unique() > max(3, first.n_unique(), second.n_unique()):
        return "ymd"
    telling = (first > 12).filter((first > 12) | (second > 12))
    if telling.is_empty():
        return None
    return "dmy" if 2 * telling.sum() + telling[0] > len(telling) else "mdy"  # The first breaks a tie.


def _doubtful_files(dates_by_file: Mapping[str, pl.Series], open_files: Sequence[str], order: str) -> list[str]:
    """Return the open files whose days lie scattered under `order`, and close together under the other order."""
    if not open_files:
        return []
    other_order = "mdy" if order == "dmy" else "dmy"
    all_days = _day_numbers(pl.concat(dates_by_file.values()).unique(), order)
    doubtful = []
    for name in open_files:
        days, other_days = (_day_numbers(dates_by_file[name], reading) for reading in (order, other_order))
        rest = np.setdiff1d(all_days, days)
        if len(days) and len(rest) and _gap(days, rest) >= _FAR_DAYS and _gap(other_days, rest) <= _NEAR_DAYS:
            doubtful.append(name)
    return doubtful


def _gap(days: Ints, rest: Ints) -> float:
    """Return the typical gap between a file's days or, if it has only one, the gap to the rest of the table."""
    return float(np.median(np.diff(days)) if len(days) > 1 else np.abs(rest - days[0]).min())


def _day_numbers(dates: pl.Series, order: str) -> Ints:
    """Return the sorted days that the dates stand for. What is no date is left for the parser to report."""
    days = []
    for first, second, year in dates.str.extract_all(r"\d+").cast(pl.List(pl.Int32), strict=False).to_list():
        day, month = (first, second) if order == "dmy" else (second, first)
        with suppress(ValueError, TypeError):
            days.append(dt.date(year if year >= 100 else 2000 + year, month, day).toordinal())
    return np.unique(np.array(days, np.int64))
