"""Where a log keeps its users, times, actions and values, and how it writes them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from propense.errors import InputError
from propense.io import roles
from propense.io.date_formats import find_date_order, holds_only_clock_times
from propense.io.notation import Notation
from propense.io.table import Table


@dataclass(frozen=True)
class Layout(Notation):
    """A column left as None is looked for by its usual names; ``""`` means that there is none."""

    user: str | None = None
    time: str | None = None
    action: str | None = None
    count: str | None = None
    amount: str | None = None
    quantity: str | None = None
    price: str | None = None
    users_time: str | None = None
    """The column that dates the entries of a table of user attributes."""

    def changed(self, changes: Mapping[str, str | None]) -> Self:
        """A new amount replaces a price with its quantity, and the reverse."""
        amount, price = changes.get("amount"), changes.get("price")
        if amount and price:
            raise InputError("Give --amount, or --price with --quantity, and not both.")
        cleared = replace(self, amount="", price="", quantity=self.quantity if price else "")
        return Notation.changed(cleared if amount or price else self, changes)

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role that is filled."""
        names = ("user", "time", "action", "count", "amount", "quantity", "price")
        return {role: column for role in names if (column := getattr(self, role))}

    @property
    def has_amounts(self) -> bool:
        """Whether events have a value in money."""
        return bool(self.amount or self.price)

    def resolve(self, table: Table, usual: "Layout") -> "Layout":
        """This layout with every open choice made from `table`. `usual` decides what the table cannot."""
        taken = list(self.columns.values())
        found: dict[str, str] = {}
        if self.time is None and len(times := next(iter(roles.candidates(table, "time")), [])) > 1:
            taken += [name for name in times if holds_only_clock_times(table, name)]
        for role in "user", "time":
            found[role] = roles.require(table, role, getattr(self, role), [*taken, *found.values()])
        for role in "action", "count", "amount":
            found[role] = roles.choose(table, role, getattr(self, role), [*taken, *found.values()]) or ""
        found["quantity"] = found["price"] = ""
        if self.price or (not found["amount"] and self.amount is None):
            others = [*taken, *found.values()]
            found["price"] = roles.choose(table, "price", self.price, others) or ""
            if found["price"]:
                found["quantity"] = roles.choose(table, "quantity", self.quantity, others) or ""
        if self.quantity and not found["price"]:
            raise InputError("--quantity needs a price to give an amount. Name its column with --price.")
        if found["user"] == found["time"]:
            raise InputError(f"{found['user']!r} cannot be both the user and the time column.")
        order = self.date_order or find_date_order(table, found["time"], usual.date_order)
        return replace(self, date_order=order, **found)

    def describe(self) -> str:
        """The choice of columns, for the user to check."""
        shown = {role: repr(column) for role, column in self.columns.items()}
        if self.price:
            shown["amount"] = " times ".join(shown.pop(role) for role in ("quantity", "price") if role in shown)
        return ", ".join(f"{role} = {column}" for role, column in shown.items())
