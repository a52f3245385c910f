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
from propense.cluster.communicator import call_on_worker, run_collective
from propense.core.communicator import Communicator
from propense.core.errors import InputError
from propense.core.executor import Executor

Item = TypeVar("Item")
Result = TypeVar("Result")
_SECONDS_FOR_WORKERS = 60


@dataclass(frozen=True)
class DaskExecutor(Executor):
    """An executor whose `persist` returns Dask's futures. Other items are mapped locally, on `threads`."""

    client: Client = field(repr=False)
    is_cluster: ClassVar = True

    @property
    def workers(self) -> int:
        """The number of workers that the cluster has now."""
        return len(self.client.nthreads())

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `function` to every item where that item is, and return the results here."""
        items = list(items)
        if _holds_futures(items):
            return self.fetch(self.persist(function, items))
        return super().map(function, items)

    def persist(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Submit a task for each item, and return the futures."""
        function_future = self._broadcast(function)
        return [self.client.submit(call_on_worker, function_future, item, pure=False) for item in items]

    def fetch(self, persisted: Sequence[Result]) -> list[Result]:
        """Wait for the futures, and bring their results to the client."""
        try:
            return list(self.client.gather(list(persisted)))
        except KilledWorker as error:
            raise OSError(f"one task has ended several workers, perhaps by its memory: {error}") from None

    def shuffle(self, persisted: Sequence[Sequence[Item]], n_partitions: int) -> list[list[Item]]:
        """Regroup persisted lists by position. The items move only between workers."""
        return [
            [self.client.submit(getitem, items, partition) for items in persisted] for partition in range(n_partitions)
        ]

    def run_collective(
        self,
        function: Callable[[Item, Communicator, Executor], Result],
        shards: Sequence[Item],
        checkpoints: Path | None,
    ) -> list[Result]:
        """Run `function` with one rank for each shard, and resume from `checkpoints` if a worker is lost."""
        return run_collective(self.client, self._broadcast(function), shards, checkpoints)

    def _broadcast(self, function: Callable[..., Any]) -> Future:
        """Make `function` the result of a task, so that a model travels once to each worker, and again to a new one."""
        buffer = io.BytesIO()
        _Pickler(buffer).dump(function)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask warns that the graph is large.
            return self.client.submit(pickle.loads, buffer.getvalue(), pure=False)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a function without the futures and the client in its closure.

    A function may close over a whole log and its executor, but it gets its partition as an argument.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Future):
            return type(None), ()
        if isinstance(value, DaskExecutor):
            return Executor, (1,)
        return super().reducer_override(value)


def _holds_futures(items: Any) -> bool:
    """Return whether this is a future, or a list, perhaps nested, that begins with one."""
    if isinstance(items, list) and items:
        return _holds_futures(items[0])
    return isinstance(items, Future)


def connect(cluster: Any, threads: int) -> DaskExecutor:
    """Return an executor on a Dask cluster, after checking that its workers have this version of Propense.

    Args:
        cluster: A Dask client, which is left open, or a scheduler's address, whose connection ends with the executor.
        threads: The number of threads for the work that stays on the client.
    """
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

        return next((package.version for package in distributions(name="propense")), "none")

    try:
        client.wait_for_workers(1, _SECONDS_FOR_WORKERS)
    except TimeoutError:
        raise InputError("The cluster has no workers.") from None
    for worker, installed in client.run(version).items():
        if installed != propense.__version__:
            raise InputError(f"The worker {worker} needs Propense {propense.__version__}, and has {installed}.")
