"""Accounts for the input: which rows of a click table and its side tables were used, and each column as what."""

from collections.abc import Mapping

from propense.clicks.data.columns import ColumnKinds
from propense.clicks.data.reading import ImpressionReader
from propense.core.progress import inform
from propense.encoding.fields import MAIN, describe
from propense.io.account import InputAccount
from propense.io.overlaps import OVERLAP_REASON
from propense.io.table import normalise_name


def input_accounts(
    reader: ImpressionReader,
    kinds: ColumnKinds | None = None,
    *,
    unused_rows: Mapping[str, int] | None = None,
    scored_rows: int | None = None,
) -> tuple[InputAccount, ...]:
    """Return the account of the main table, as far as `reader` has read it, and then those of the other tables.

    Args:
        reader: The table's reader.
        kinds: The columns' kinds, if they were inferred from this table.
        unused_rows: The number of labelled rows that were read and then not used, by reason.
        scored_rows: The number of rows, if they were scored and so needed no label.
    """
    tally = reader.tally
    # A row of totals is read as several pieces, and the account counts the table's rows.
    rows_a_piece = tally.n_labelled / max(tally.n_pieces, 1)
    unused_rows = {reason: round(count * rows_a_piece) for reason, count in (unused_rows or {}).items()}
    reasons = kinds.unused_reasons(MAIN) if kinds else {}
    uses = _feature_kinds(reader, MAIN)
    passed_over = kinds.passed_over if kinds else {}
    for name, reason in passed_over.items():
        if name in uses:
            uses[name] += f" (passed over, as it {reason})"
        else:
            reasons.setdefault(name, reason)
    needed = reader.columns(labelled=scored_rows is None)
    uses = {name: use for name, use in (uses | _roles(reader)).items() if name in needed}
    # The table may spell a column differently from the model.
    respelled = {normalise_name(name): use for name, use in uses.items() if name not in reader.table.columns}
    main = InputAccount.of(
        reader.overlap.all_files if reader.overlap else reader.table,
        rows_used=tally.n_labelled - sum(unused_rows.values()) if scored_rows is None else scored_rows,
        left_out={
            OVERLAP_REASON: reader.overlap.n_repeated if reader.overlap else 0,
            "with no label": tally.n_unlabelled,
            "with no impressions" if reader.schema.weighting.impressions else "with a weight of 0": tally.n_weightless,
            reader.unripe_reason: tally.n_unripe,
            **unused_rows,
        },
        roles={name: uses.get(name) or respelled.get(normalise_name(name), "") for name in reader.table.columns},
        reasons=reasons,
    )
    accounts = [main]
    for side, table in (kinds.sides if kinds else reader.sides).items():
        accounts.append(table.account(_feature_kinds(reader, side), kinds.unused_reasons(side) if kinds else {}))
    if reader.validation:
        accounts.append(input_accounts(reader.validation)[0])
    return tuple(accounts)


def log_accounts(accounts: tuple[InputAccount, ...]) -> None:
    """Print the accounts."""
    for account in accounts:
        account.log()


def log_columns(reader: ImpressionReader, kinds: ColumnKinds | None = None) -> None:
    """Print the main table's columns ahead of a long reading, so that a wrong role need not be waited for."""
    account = input_accounts(reader, kinds)[0]
    for line in account.summary().splitlines()[len(account.lines_on_rows()) :]:
        inform(line)


def _feature_kinds(reader: ImpressionReader, source: int) -> dict[str, str]:
    fields = tuple(field for field in reader.schema.fields if field.table == source)
    return {name: kind for kind, names in describe(fields).items() for name in names}


def _roles(reader: ImpressionReader) -> dict[str, str]:
    schema = reader.schema
    time, clock = reader.time_columns
    roles = {schema.user: "user", schema.item: "item", schema.group: "group", schema.label: "label"}
    roles |= {schema.weighting.weight: "weight", schema.weighting.impressions: "impressions"}
    return roles | dict.fromkeys(schema.position_columns, "position") | {time: "time", clock: "clock"}
