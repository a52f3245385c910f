"""Each member's whole solver state, in a folder that all workers reach. Going on from one changes no result."""

import json
import time
from pathlib import Path
from typing import Any, TypeVar

import dask.config
import numpy as np

from propense.core.arrays import Array
from propense.core.communicator import Communicator
from propense.io.writers.atomic import replacing
from propense.store.codec import decode, encode

Value = TypeVar("Value")
_SECONDS_BETWEEN = 60


class Checkpoints:
    """A solve's ``.json`` file names its latest checkpoint, and is written once every member has written theirs."""

    def __init__(self, folder: Path, team: Communicator) -> None:
        self._folder, self._team, self._last = folder, team, time.monotonic()
        self._seconds = float(dask.config.get("propense.checkpoint-seconds", _SECONDS_BETWEEN))

    def read(self, solve: int, kind: type[Value]) -> Value | None:
        """Of a solve, counted from the job's start."""
        marker = self._folder / f"{solve}.json"
        if not (name := self._team.allgather(json.loads(marker.read_bytes()) if marker.exists() else "")[0]):
            return None
        with np.load(self._folder / f"{solve}-{self._team.rank}-{name}.npz", allow_pickle=False) as saved:
            arrays = dict(saved)
        return decode(kind, json.loads(arrays.pop("fields").tobytes()), arrays)  # type: ignore[no-any-return]

    def offer(self, solve: int, state: Any, *, is_final: bool) -> None:
        """A solve's result is always kept, and its progress whenever the first member finds that due."""
        if not (is_final or self._team.allgather(time.monotonic() - self._last >= self._seconds)[0]):
            return
        arrays: dict[str, Array] = {}
        arrays["fields"] = np.frombuffer(json.dumps(encode(state, arrays, "state")).encode(), np.uint8)
        name, own = "final" if is_final else str(state.course.last.iterations), f"{solve}-{self._team.rank}-"
        with replacing(self._folder / f"{own}{name}.npz") as file:
            np.savez(file, allow_pickle=False, **arrays)
        self._team.allgather(None)
        if self._team.rank == 0:
            with replacing(self._folder / f"{solve}.json") as file:
                file.write(json.dumps(name).encode())
        self._team.allgather(None)
        for earlier in {*self._folder.glob(f"{own}*.npz")} - {self._folder / f"{own}{name}.npz"}:
            earlier.unlink(missing_ok=True)
        self._last = time.monotonic()
