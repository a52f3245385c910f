"""Where a log keeps its users, times, actions and values, and how it writes them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from propense.core.errors import InputError
from propense.io.roles import RoleResolver
from propense.io.roles.checks import currencies
from propense.io.roles.names import currency_column
from propense.io.table import Table
from propense.io.values.parse_options import ParseOptions

_NEEDED_ROLES = ("user", "time", "action", "count", "amount", "quantity", "price")
_OPTIONAL_ROLES = ("clock", "status", "currency")
"""A later log may lack these, as when it has no failed payments or has its dates and times in one column."""


@dataclass(frozen=True)
class EventColumns(ParseOptions):
    """The columns of an event log. One left as None is looked for, and ``""`` means that there is none."""

    user: str | None = None
    time: str | None = None
    clock: str | None = None
    """The time of day, where `time` holds only dates."""
    action: str | None = None
    count: str | None = None
    """How many events a row stands for."""
    amount: str | None = None
    quantity: str | None = None
    price: str | None = None
    status: str | None = None
    """The status of a payment. Rows that failed are left out."""
    currency: str | None = None
    currency_code: str | None = None
    """What `currency` must say in every row, since amounts in two currencies cannot be added."""
    all_visits: bool | None = None
    """Whether refunds, failed payments and messages sent count as visits too."""
    users_time: str | None = None
    """The column that dates the entries of a table of user attributes."""

    def with_overrides(self, changes: Mapping[str, Any]) -> Self:
        """Apply a caller's keyword arguments. A new amount replaces a price with its quantity, and the reverse."""
        amount = changes.get("amount")
        price = changes.get("price")
        if amount and price:
            raise InputError("Give --amount, or --price with --quantity, and not both.")
        base = self
        if changes.get("time") not in (None, self.time):
            base = replace(base, clock=None)
        if amount or price:
            base = replace(base, amount="", price="", quantity=self.quantity if price else "", currency="")
        return ParseOptions.with_overrides(base, changes)

    @property
    def required_columns(self) -> dict[str, str]:
        """The column of each role that is filled and that a later log needs too."""
        return {role: column for role in _NEEDED_ROLES if (column := getattr(self, role))}

    @property
    def all_columns(self) -> dict[str, str]:
        """The column of each role that is filled, the optional ones included."""
        return self.required_columns | {role: column for role in _OPTIONAL_ROLES if (column := getattr(self, role))}

    @property
    def has_amounts(self) -> bool:
        """Whether events have a value in money."""
        return bool(self.amount or self.price)

    def resolve(self, table: Table, trained: "EventColumns | None") -> tuple["EventColumns", dict[str, str]]:
        """Find in `table` every column that is still None, and the order of its dates.

        Args:
            table: The log.
            trained: The columns of the log that a model was trained on, if this one is for that model.

        Returns:
            The resolved columns, and those that were passed over in spite of their names, each with the reason.
        """
        given = {role: getattr(self, role) for role in (*_NEEDED_ROLES, *_OPTIONAL_ROLES)}
        if self.all_visits and self.status is None:
            given["status"] = ""
        roles = RoleResolver(table, given, remembered={role: getattr(trained, role, None) for role in _OPTIONAL_ROLES})
        time = roles.require("time")
        date_order = roles.resolve_date_order(self.date_order, (trained or self).date_order)
        if roles.require("user") == time:
            raise InputError(f"{time!r} cannot be both the user and the time column.")
        roles.find_clock()
        roles.find("action")
        roles.find("count")
        may_use_price = self.price or self.amount is None
        if not roles.find("amount") and may_use_price and roles.find("price"):
            roles.find("quantity")
        if self.quantity and "price" not in roles.resolved:
            raise InputError("--quantity needs a price to give an amount. Name its column with --price.")
        roles.find("status", asks=False)
        found: dict[str, Any] = {role: roles.resolved.get(role, "") for role in given}
        resolved = replace(self, date_order=date_order, **found)
        if self.currency is None:
            resolved = resolved._with_currency(roles)
        return resolved, roles.rejected

    def _with_currency(self, roles: RoleResolver) -> "EventColumns":
        """Add the column that gives the amounts' currency, if there is one, and the first currency in it."""
        money_column = self.amount or self.price
        column = currency_column(roles.table.common_columns, money_column) if money_column else ""
        if not column:
            return self
        codes = currencies(roles.evidence.values(column)).drop_nulls().to_list()
        return replace(self, currency=column, currency_code=codes[0]) if codes else self
