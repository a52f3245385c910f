"""The executor: runs a function over partitions and returns the results in order.

Whatever is summed is cut into chunks by the data alone, and the chunks are combined in order, so every
calculation gives the same bits on any number of threads.
"""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_OMP_PAUSE_SOFT = 1
_MAX_POOL_THREADS = 1024
"""Only a cap, which leaves room for nested calls. The pool starts a thread when none is idle."""
_MAX_STREAM_LOOKAHEAD = 8
"""This bounds the memory of `Executor.stream` on a machine with many cores."""


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread within a block, since its sums would otherwise depend on its thread count."""
    return _blas().limit(limits=1)  # type: ignore[no-any-return]


@cache
def _blas() -> Any:
    """Find NumPy's and SciPy's BLAS libraries. That takes milliseconds, so it is done once, with both loaded."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _thread_pool(_process_id: int) -> ThreadPoolExecutor:
    """Return the process's thread pool, which is kept because a solver maps thousands of times.

    The cache is keyed by process ID, since a forked child inherits no threads.
    """
    return ThreadPoolExecutor(_MAX_POOL_THREADS)


def _end_openmp_threads() -> None:
    """End LightGBM's idle threads, for which a forked child would wait for ever. Both processes then start new ones."""
    if "lightgbm" in sys.modules:
        with suppress(OSError, AttributeError):  # Only GNU's OpenMP has this fault.
            ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_openmp_threads)


@dataclass(frozen=True)
class Executor:
    """Runs work on threads of this machine. `DaskExecutor` has the same methods, and runs it on a cluster."""

    threads: int
    is_cluster: ClassVar[bool] = False

    @classmethod
    def local(cls, threads: int | None = None) -> "Executor":
        """Use `threads` threads, or by default every core that this process may run on."""
        if threads is None:
            get_affinity = getattr(os, "sched_getaffinity", None)
            return cls(len(get_affinity(0)) if get_affinity else os.cpu_count() or 1)
        if threads < 1:
            raise InputError(f"--threads must be 1 or more, not {threads}.")
        return cls(threads)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `function` to every item. The caller's thread takes part, so calls may be nested."""
        waiting = deque(enumerate(items))
        if self.threads == 1 or len(waiting) < 2:
            return [function(item) for _, item in waiting]
        results: dict[int, Result] = {}
        errors: dict[int, BaseException] = {}

        def work() -> None:
            with suppress(IndexError):  # The queue is empty.
                while not errors:
                    index, item = waiting.popleft()
                    try:
                        results[index] = function(item)
                    except BaseException as error:
                        errors[index] = error

        futures = [_thread_pool(os.getpid()).submit(work) for _ in range(min(self.threads, len(waiting)) - 1)]
        try:
            work()
        finally:
            waiting.clear()
            wait([future for future in futures if not future.cancel()])
        if errors:
            raise errors[min(errors)]
        return [results[index] for index in range(len(results))]

    @property
    def workers(self) -> int:
        """The number of processes that share the work."""
        return 1

    def persist(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `function` to every item, and leave the results where they were computed.

        On a cluster the results are futures, so pass them only to methods of this executor.
        """
        return self.map(function, items)

    def fetch(self, persisted: Sequence[Result]) -> list[Result]:
        """Bring the results of `persist` into this process."""
        return list(persisted)

    def shuffle(self, persisted: Sequence[Sequence[Item]], n_partitions: int) -> list[list[Item]]:
        """Regroup lists of `n_partitions` items, so that the result has ``persisted[i][j]`` at ``[j][i]``."""
        return [[items[partition] for items in persisted] for partition in range(n_partitions)]

    def run_collective(
        self,
        function: Callable[[Item, Communicator, "Executor"], Result],
        shards: Sequence[Item],
        checkpoints: Path | None,
    ) -> list[Result]:
        """Run `function` once for each rank, all at the same time, and return the results in rank order.

        Args:
            function: Called with a rank's shard, its communicator, and an executor for its threads.
            shards: One shard of the data for each of the `workers`.
            checkpoints: A folder that all workers reach, for the solver's state. Only a cluster uses it.
        """
        return [function(shard, SINGLE_PROCESS, self) for shard in shards]

    def stream(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results of `function` in order, holding only a few items and results at a time."""
        items = iter(items)
        # The first result comes at once: for callers who only want a look, and so that one item starts no thread.
        yield from map(function, islice(items, 1))
        pending: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > min(self.threads, _MAX_STREAM_LOOKAHEAD):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


@dataclass(frozen=True)
class SplitExecutor(Executor):
    """Splits work that every rank would otherwise repeat. Each does some of the items, and all get every result."""

    communicator: Communicator

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `function` to the items, which are dealt to the ranks in turn. This is a collective."""
        items = list(items)
        size = self.communicator.size
        local_results = super().map(function, items[self.communicator.rank :: size])
        results_by_rank = self.communicator.allgather(local_results)
        return [results_by_rank[index % size][index // size] for index in range(len(items))]
