"""Fills a table's roles, one after another."""

from collections.abc import Collection, Mapping
from functools import cached_property

from propense.core.errors import InputError
from propense.io.roles.checks import CHECKS, Candidate, Objection, Severity, is_day_of, is_part_of
from propense.io.roles.evidence import Evidence, as_text
from propense.io.roles.names import NameMatch, Tier, example_name, tiers_of
from propense.io.table import Table, find_column, normalise_name, quote_names
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import has_time_of_day

_ID_ROLES = ("user", "item")


class RoleResolver:
    """Finds the column of each role that the user left open. No column gets two roles.

    The likeliest name whose values fit is taken. Where two fit equally, or names and values point different ways, it
    raises an error that says which option decides. A table whose roles are all given is not read.

    Args:
        table: The table to look at.
        given: For each role that will be looked up, the user's column: None to look for it, or ``""`` for none.
        reserved: Columns that must get no role, unless they are given.
        remembered: For some roles, the column that a model found at training. If this table lacks it, the role stays
            empty, where any other missing column is an error.
    """

    def __init__(
        self,
        table: Table,
        given: Mapping[str, str | None],
        *,
        reserved: Collection[str] = (),
        remembered: Mapping[str, str | None] | None = None,
    ) -> None:
        given = dict(given)
        for role, name in (remembered or {}).items():
            if name and given[role] == name and normalise_name(name) not in map(normalise_name, table.columns):
                given[role] = ""
        self.table = table
        self._given = given
        self.resolved = {role: find_column(name, table.columns, table.name) for role, name in given.items() if name}
        """The column of each role that has been filled so far."""
        self.rejected: dict[str, str] = {}
        """The columns that had a name for a role but not the values, each with the reason."""
        self.date_order: str | None = None
        """The date order of the time column, once `resolve_date_order` has run."""
        self._reserved = set(reserved)

    @cached_property
    def evidence(self) -> Evidence:
        """The table's values, read on first use."""
        open_roles = [
            role for role, name in self._given.items() if name is None and role in CHECKS and role != "action"
        ]
        tiers = [tier for role in open_roles for tier in tiers_of(self.table.columns, role)]
        likely = {
            *self.resolved.values(),
            *(name for tier in tiers if tier.sign is NameMatch.KNOWN for name in tier.columns),
        }
        return Evidence(self.table, [name for name in self._common_columns if name in likely])

    @cached_property
    def _common_columns(self) -> list[str]:
        return self.table.common_columns

    def require(self, role: str) -> str:
        """Return the column of a role that the table cannot do without."""
        if column := self._settle(role, advice=f"Choose one with --{role}."):
            return column
        if self.table.columns == [str(index + 1) for index in range(len(self.table.columns))]:
            raise InputError(self._ask_for_positions(role))
        names = [name for tier in self._tiers(role) for name in tier.columns if name in self.rejected]
        reasons = "".join(f" {name!r} {self.rejected[name]}." for name in names[:3])
        raise InputError(
            f"{self.table.name}: no column has both a usual name for the {role}, such as {example_name(role)!r}, and "
            f"values that fit.{reasons} Name it with --{role}. The columns are: {quote_names(self.table.columns)}."
        )

    def _ask_for_positions(self, role: str) -> str:
        """Ask for all roles at once, since without a header an optional one would be passed over in silence."""
        found = "".join(f" Column {column} is the {name}." for name, column in self.resolved.items())
        open_roles = [name for name, column in self._given.items() if column is None and name not in self.resolved]
        options = ", ".join(f"--{name}" for name in open_roles if name not in (role, "currency"))
        others = f", and likewise each of these that the table has: {options}" if options else ""
        first_row = self.evidence.sample(*self._common_columns).head(1)
        cells = [f"{values.name}: {cell or ''}" for values in first_row for cell in as_text(values)]
        return (
            f"{self.table.name} has no header, so its columns go by position: {quote_names(cells)}.{found} "
            f"Give the {role}'s position with --{role}{others}."
        )

    def find(self, role: str, *, asks: bool = True) -> str:
        """Return the column of a role, or ``""`` if there is none. Without `asks`, the first of equals is taken."""
        return self._settle(role, advice=f"Choose one with --{role}, or none with --{role} ''." if asks else "")

    def _settle(self, role: str, advice: str) -> str:
        if self._given.get(role) is None and role not in self.resolved:
            fitting = self._fitting(role)
            if role == "time" and len(fitting) > 1:
                fitting = self._without_days_of_another(fitting)
            if advice and len(fitting) > 1:
                raise InputError(f"{self.table.name}: {quote_names(fitting)} could each be the {role} column. {advice}")
            if fitting:
                self.resolved[role] = fitting[0]
                self.rejected.pop(fitting[0], None)
        return self.resolved.get(role, "")

    def find_clock(self) -> str:
        """Return the column with the times of day that go with a time column of bare dates, or ``""``."""
        if self._given.get("clock") is None:
            time = self.resolved.get("time")
            if time not in self._common_columns or not self._tiers("clock"):
                return ""
            if has_time_of_day(self.evidence.values(time)):
                return ""
        return self.find("clock")

    def resolve_date_order(self, given: str | None, usual: str | None) -> str | None:
        """Return whether the time column puts the day or the month first. `usual` decides where its values cannot."""
        time = self.resolved.get("time")
        self.date_order = given or (find_date_order(self.table, time, usual) if time else None)
        return self.date_order

    def _tiers(self, role: str) -> list[Tier]:
        taken = {*self.resolved.values(), *self._reserved}
        return tiers_of([name for name in self.table.columns if name not in taken], role)

    def _fitting(self, role: str) -> list[str]:
        """Return the likeliest columns whose values fit or, failing that, those with a known name and a doubt."""
        objections: dict[str, Objection] = {}
        fallback: list[str] = []
        for tier in self._tiers(role):
            if fallback and tier.sign is NameMatch.GUESS and role != "time":
                break  # That a column's values would do is no reason to prefer it to one with the role's own name.
            verdicts = self._check_tier(role, tier)
            objections |= {name: objection for name, objection in verdicts.items() if objection}
            if fitting := [name for name, objection in verdicts.items() if not objection]:
                self._refuse_conflict(role, fitting, objections)
                return self._without_subtotals(fitting) if role == "amount" and tier.sign is NameMatch.HINT else fitting
            takeable = [name for name in verdicts if objections[name].severity in (Severity.DOUBT, Severity.CONFLICT)]
            if tier.sign is NameMatch.KNOWN and not fallback:
                fallback = takeable
        for name, objection in objections.items():
            if objection.severity is Severity.BLOCK:
                raise InputError(
                    f"{self.table.name}: {name!r} {objection.reason}. Name another column with --{role}, or do without "
                    f"with --{role} ''."
                )
        return self._least_doubtful(fallback, objections)

    def _without_days_of_another(self, times: list[str]) -> list[str]:
        """Of columns of times, leave out any that only give the day of another, as a ``date=`` folder does."""
        if not set(times) <= set(self._common_columns):
            return times
        sample = self.evidence.sample(*times)
        finer = [name for name in times if has_time_of_day(sample[name])]
        return [name for name in times if name in finer or not any(is_day_of(sample[name], sample[f]) for f in finer)]

    def _without_subtotals(self, amounts: list[str]) -> list[str]:
        """Of columns of money, leave out any that is a part of another, as a subtotal is."""
        if len(amounts) == 1:
            return amounts
        sample = self.evidence.sample(*amounts)
        wholes = [name for name in amounts if not any(is_part_of(sample[name], other) for other in sample)]
        return wholes or amounts

    def _check_tier(self, role: str, tier: Tier) -> dict[str, Objection | None]:
        """Check the values of a tier's columns. One that some files lack counts only if its name is known."""
        readable = [name for name in tier.columns if name in self._common_columns]
        verdicts: dict[str, Objection | None] = dict.fromkeys(
            tier.columns if tier.sign is NameMatch.KNOWN else readable
        )
        if role not in CHECKS or not readable or (role == "action" and tier.sign is NameMatch.KNOWN):
            return verdicts
        self.evidence.sample(*readable)  # One reading for the whole tier.
        for name in readable:
            candidate = Candidate(
                column=name,
                sign=tier.sign,
                evidence=self.evidence,
                settled=self.resolved,
                all_columns=self._common_columns,
                date_order=self.date_order,
            )
            verdicts[name] = objection = CHECKS[role](candidate)
            if (
                objection
                and objection.reason
                and (tier.sign is NameMatch.KNOWN or objection.severity is not Severity.VETO)
            ):
                self.rejected.setdefault(name, objection.reason)
        return verdicts

    @staticmethod
    def _least_doubtful(fallback: list[str], objections: Mapping[str, Objection]) -> list[str]:
        """Return the columns with known names to fall back on, unless a likelier column is merely half empty."""
        half_empty = [name for name, objection in objections.items() if objection.severity is Severity.CONFLICT]
        if not half_empty:
            return fallback
        return half_empty if half_empty[0] in fallback else []

    def _refuse_conflict(self, role: str, fitting: list[str], objections: Mapping[str, Objection]) -> None:
        """Ask where a likelier ID is half empty: logged-in users and all visitors are different populations."""
        for name, objection in objections.items():
            if objection.severity is Severity.CONFLICT and role in _ID_ROLES:
                raise InputError(
                    f"{self.table.name}: {name!r} {objection.reason}, and {quote_names(fitting)} could also name the "
                    f"{role}. Choose one with --{role}."
                )
