"""Where a command's table goes."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from propense.cli.terminal import end_progress
from propense.progress import counted, inform, step

if TYPE_CHECKING:
    import polars as pl


def deliver(make: Callable[[], "pl.DataFrame"], out: Path | None, *inputs: str | Path | None) -> None:
    """Check the destination first, so that no long work is lost to a slip in its name."""
    from propense.io.output import check_output, table_format, write_csv, write_table

    if out is None:
        table = make()
        end_progress()
        write_csv(table, sys.stdout.buffer)
        return
    check_output(out, *inputs)
    table_format(out)
    table = make()
    step(f"Writing {out}")
    write_table(table, out)
    inform(f"Wrote {counted(table.height, 'row')} to {out}.")
