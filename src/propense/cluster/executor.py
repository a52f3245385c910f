"""Runs functions where their partitions are. Dask schedules them, moves their data and recomputes what is lost."""

import io
import pickle
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import getitem
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import cloudpickle
from distributed import Client, Future, KilledWorker

import propense
from propense.cluster.communicator import call, run_collective
from propense.core.communicator import Communicator
from propense.core.errors import InputError
from propense.core.executor import Executor

Item = TypeVar("Item")
Result = TypeVar("Result")
_SECONDS_FOR_WORKERS = 60


@dataclass(frozen=True)
class DaskExecutor(Executor):
    """What `hold` gives are Dask's futures. Items that are not held are worked on here, on `threads`."""

    client: Client = field(repr=False)
    is_cluster: ClassVar = True

    @property
    def workers(self) -> int:
        """How many there are now."""
        return len(self.client.nthreads())

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """See `Executor`."""
        items = list(items)
        return self.fetch(self.persist(function, items)) if _holds_futures(items) else super().map(function, items)

    def persist(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """See `Executor`."""
        sent = self._sent(function)
        return [self.client.submit(call, sent, item, pure=False) for item in items]

    def fetch(self, held: Sequence[Result]) -> list[Result]:
        """See `Executor`."""
        try:
            return list(self.client.gather(list(held)))
        except KilledWorker as error:
            raise OSError(f"one task has ended several workers, perhaps by its memory: {error}") from None

    def shuffle(self, held: Sequence[Sequence[Item]], n_parts: int) -> list[list[Item]]:
        """See `Executor`."""
        return [[self.client.submit(getitem, own, part) for own in held] for part in range(n_parts)]

    def run_collective(
        self,
        function: Callable[[Item, Communicator, Executor], Result],
        shares: Sequence[Item],
        checkpoints: Path | None,
    ) -> list[Result]:
        """See `Executor`."""
        return run_collective(self.client, self._sent(function), shares, checkpoints)

    def _sent(self, function: Callable[..., Any]) -> Future:
        """A task of its own, so that a model travels once to each worker, and again to one that replaces it."""
        _Pickler(buffer := io.BytesIO()).dump(function)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That the graph is large.
            return self.client.submit(pickle.loads, buffer.getvalue(), pure=False)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A function may close over a whole log and its executor. It gets its partition as an argument."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Future):
            return type(None), ()
        return (Executor, (1,)) if isinstance(value, DaskExecutor) else super().reducer_override(value)


def _holds_futures(items: Any) -> bool:
    return isinstance(items, Future) or (isinstance(items, list) and any(map(_holds_futures, items[:1])))


def connect(cluster: Any, threads: int) -> DaskExecutor:
    """From a client, which stays open; or from a scheduler's address, for as long as the executor lives."""
    try:
        client = Client(cluster, set_as_default=False) if isinstance(cluster, str) else cluster
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {cluster}: no Dask scheduler answers there ({error}).") from None
    if not isinstance(client, Client):
        raise InputError(f"cluster takes a scheduler's address or a Dask client, not {type(cluster).__name__}.")
    executor = DaskExecutor(threads, client)
    if client is not cluster:
        weakref.finalize(executor, client.close)
    _check_workers(client)
    return executor


def _check_workers(client: Client) -> None:
    def version() -> str:  # Local, so that it travels as code to a worker that lacks the package.
        from importlib.metadata import distributions

        return next((own.version for own in distributions(name="propense")), "none")

    try:
        client.wait_for_workers(1, _SECONDS_FOR_WORKERS)
    except TimeoutError:
        raise InputError("The cluster has no workers.") from None
    for worker, theirs in client.run(version).items():
        if theirs != propense.__version__:
            raise InputError(f"The worker {worker} needs Propense {propense.__version__}, and has {theirs}.")
