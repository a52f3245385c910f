"""Each rank's whole solver state, in a folder that all workers reach. Resuming from it changes no result."""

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
_DEFAULT_INTERVAL_SECONDS = 60


class Checkpoints:
    """The checkpoints of one job, whose solves are numbered from its start. Both methods are collectives.

    Each rank writes ``SOLVE-RANK-NAME.npz``. Once all have, rank 0 commits the checkpoint by writing its name to
    ``SOLVE.json``, so a crash at any moment leaves a whole one.
    """

    def __init__(self, folder: Path, communicator: Communicator) -> None:
        self._folder = folder
        self._communicator = communicator
        self._last_saved = time.monotonic()
        self._interval = float(dask.config.get("propense.checkpoint-seconds", _DEFAULT_INTERVAL_SECONDS))

    def load(self, solve: int, kind: type[Value]) -> Value | None:
        """Return this rank's state at the solve's latest checkpoint, or None if there is none."""
        marker = self._marker(solve)
        name = self._broadcast(json.loads(marker.read_bytes()) if marker.exists() else "")
        if not name:
            return None
        with np.load(self._folder / self._file_name(solve, name), allow_pickle=False) as saved:
            arrays = dict(saved)
        return decode(kind, json.loads(arrays.pop("fields").tobytes()), arrays)  # type: ignore[no-any-return]

    def save_if_due(self, solve: int, iteration: int, state: Any, *, is_final: bool) -> None:
        """Save a solve's final state always, and its progress when the interval has passed on rank 0's clock."""
        if not is_final and not self._broadcast(time.monotonic() - self._last_saved >= self._interval):
            return
        arrays: dict[str, Array] = {}
        fields = encode(state, arrays, "state")
        arrays["fields"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
        name = "final" if is_final else str(iteration)
        path = self._folder / self._file_name(solve, name)
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
        self._barrier()
        if self._communicator.rank == 0:
            with replacing(self._marker(solve)) as file:
                file.write(json.dumps(name).encode())
        self._barrier()
        for earlier in set(self._folder.glob(self._file_name(solve, "*"))) - {path}:
            earlier.unlink(missing_ok=True)
        self._last_saved = time.monotonic()

    def _marker(self, solve: int) -> Path:
        return self._folder / f"{solve}.json"

    def _file_name(self, solve: int, name: str) -> str:
        return f"{solve}-{self._communicator.rank}-{name}.npz"

    def _broadcast(self, value: Value) -> Value:
        """Return rank 0's value, so that all ranks decide alike."""
        return self._communicator.allgather(value)[0]

    def _barrier(self) -> None:
        self._communicator.allgather(None)
