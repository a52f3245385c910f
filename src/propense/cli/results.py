"""Where a command's table or findings go."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from propense.cli.terminal import end_progress, say
from propense.core.progress import counted, inform, step
from propense.task.protocol import Result

if TYPE_CHECKING:
    import polars as pl

    from propense.io.writers.output import Destination

_MODEL_SIGNATURE = b'manifest.json{\n "format": "propense"'
"""The name and the start of the first member of a model's zip file."""


def write_table(
    make: Callable[[], Iterable["pl.DataFrame"]], out: str | Path | None, *inputs: str | Path | None
) -> None:
    """Write the frames that `make` gives to `out`. That is checked first, so that no long work is lost to a slip."""
    from propense.io.writers.output import Destination

    write_to(None if out is None else Destination(out, *inputs), make)


def write_to(destination: "Destination | None", make: Callable[[], Iterable["pl.DataFrame"]]) -> None:
    """Write the frames that `make` gives to a checked destination, or else to standard output."""
    from propense.io.writers.output import write_csv

    if destination is None:
        write_csv(map(_after_ending_progress, make()), sys.stdout.buffer)
        return
    frames = make()
    step(f"Writing {destination}")
    inform(f"Wrote {counted(destination.write(frames), 'row')} to {destination}.")


def check_model_output(path: Path, *inputs: str | Path | None) -> None:
    """Refuse to save a model over an input, or over any file but an earlier model."""
    from propense.io.writers.output import check_output, check_replaces_its_kind

    check_output(path, *inputs)
    check_replaces_its_kind(path, _MODEL_SIGNATURE, "model", "--out")


def print_result(result: Result, *, as_json: bool) -> None:
    """Print a result in plain words, or as one JSON document."""
    say(json.dumps(result.to_dict(), indent=2) if as_json else result.summary())


def _after_ending_progress(frame: "pl.DataFrame") -> "pl.DataFrame":
    end_progress()
    return frame
