"""The account of a table of impressions and of its side tables."""

from collections.abc import Mapping

from propense.clicks.columns import ColumnKinds
from propense.clicks.reading import Reader
from propense.core.progress import inform
from propense.encoding.fields import MAIN, describe
from propense.io.account import InputAccount
from propense.io.overlaps import REPEATED
from propense.io.table import normalise_name


def accounts_of(
    reader: Reader,
    kinds: ColumnKinds | None = None,
    *,
    unused_rows: Mapping[str, int] | None = None,
    scored_rows: int | None = None,
) -> tuple[InputAccount, ...]:
    """Return the account of the main table, as far as `reader` has read it, and then that of each side table.

    Args:
        reader: The table's reader.
        kinds: How the columns were judged, if that was done on this table.
        unused_rows: The number of labelled rows that were read and then not used, by reason.
        scored_rows: The number of rows, if they were scored and so needed no label.
    """
    is_labelled, unused_rows = scored_rows is None, unused_rows or {}
    reasons = kinds.reasons(MAIN) if kinds else {}
    uses = _kinds(reader, MAIN)
    for name, reason in kinds.passed_over.items() if kinds else ():
        if name in uses:
            uses[name] += f" (passed over, as it {reason})"
        else:
            reasons.setdefault(name, reason)
    needed = reader.columns(labelled=is_labelled)
    uses = {name: use for name, use in (uses | _roles(reader)).items() if name in needed}
    by_fold = {normalise_name(name): use for name, use in uses.items() if name not in reader.table.columns}
    main = InputAccount.of(
        reader.overlap.all_files if reader.overlap else reader.table,
        rows_used=reader.n_labelled - sum(unused_rows.values()) if scored_rows is None else scored_rows,
        left_out={
            REPEATED: reader.overlap.n_repeated if reader.overlap else 0,
            "with no label": reader.n_unlabelled,
            **unused_rows,
        },
        roles={name: uses.get(name) or by_fold.get(normalise_name(name), "") for name in reader.table.columns},
        reasons=reasons,
    )
    sides = kinds.sides if kinds else reader.sides
    return main, *(
        side.account(_kinds(reader, where), kinds.reasons(where) if kinds else {}) for where, side in sides.items()
    )


def log_accounts(accounts: tuple[InputAccount, ...]) -> None:
    """Print the accounts."""
    for account in accounts:
        account.log()


def log_columns(reader: Reader, kinds: ColumnKinds | None = None) -> None:
    """Print the main table's columns ahead of a long reading, so that a wrong role need not be waited for."""
    account = accounts_of(reader, kinds)[0]
    for line in account.summary().splitlines()[len(account.lines_on_rows()) :]:
        inform(line)


def _kinds(reader: Reader, where: int) -> dict[str, str]:
    fields = tuple(field for field in reader.schema.fields if field.table == where)
    return {name: kind for kind, names in describe(fields).items() for name in names}


def _roles(reader: Reader) -> dict[str, str]:
    schema, (time, clock) = reader.schema, reader.time_columns
    roles = {schema.user: "user", schema.item: "item", schema.group: "group", schema.label: "label"}
    return roles | dict.fromkeys(schema.position_columns, "position") | {time: "time", clock: "clock"}
