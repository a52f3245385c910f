"""Where a command's table or findings go."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from propense.cli.terminal import end_progress, say
from propense.core.progress import counted, inform, step

if TYPE_CHECKING:
    import polars as pl

    from propense.io.writers.output import Destination

_MODEL_SIGNATURE = b'manifest.json{\n "format": "propense"'
"""The name and the start of the first member of a model's zip file."""


def deliver(make: Callable[[], Iterable["pl.DataFrame"]], out: str | Path | None, *inputs: str | Path | None) -> None:
    """Check the destination first, so that no long work is lost to a slip in its name."""
    from propense.io.writers.output import Destination

    write_to(None if out is None else Destination(out, *inputs), make)


def write_to(destination: "Destination | None", make: Callable[[], Iterable["pl.DataFrame"]]) -> None:
    """Write the frames that `make` gives to a checked destination, or else to standard output."""
    from propense.io.writers.output import write_csv

    if destination is None:
        write_csv(map(_between_steps, make()), sys.stdout.buffer)
        return
    frames = make()
    step(f"Writing {destination}")
    inform(f"Wrote {counted(destination.write(frames), 'row')} to {destination}.")


def check_model_output(path: Path, *inputs: str | Path | None) -> None:
    """Refuse to save a model over an input, or over any file but an earlier model."""
    from propense.io.writers.output import check_output, check_replaces_its_kind

    check_output(path, *inputs)
    check_replaces_its_kind(path, _MODEL_SIGNATURE, "model", "--out")


def tell(result: Any, *, as_json: bool) -> None:
    """Print a result that has a ``summary`` and a ``to_dict``."""
    say(json.dumps(result.to_dict(), indent=2) if as_json else result.summary())


def _between_steps(frame: "pl.DataFrame") -> "pl.DataFrame":
    end_progress()
    return frame
