"""Where a command's table or findings go."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from propense.cli.terminal import end_progress, say
from propense.progress import counted, inform, step

if TYPE_CHECKING:
    import polars as pl


def deliver(make: Callable[[], Iterable["pl.DataFrame"]], out: str | Path | None, *inputs: str | Path | None) -> None:
    """Check the destination first, so that no long work is lost to a slip in its name."""
    from propense.io.output import Destination, write_csv

    if out is None:
        write_csv(map(_between_steps, make()), sys.stdout.buffer)
        return
    destination = Destination(out, *inputs)
    frames = make()
    step(f"Writing {destination}")
    inform(f"Wrote {counted(destination.write(frames), 'row')} to {destination}.")


def tell(result: Any, *, as_json: bool) -> None:
    """Print a result that has a ``summary`` and a ``to_dict``."""
    say(json.dumps(result.to_dict(), indent=2) if as_json else result.summary())


def _between_steps(frame: "pl.DataFrame") -> "pl.DataFrame":
    end_progress()
    return frame
