"""The executor: runs a function over partitions and returns the results in order.

Whatever is summed is cut into pieces by the data alone, and the pieces are combined in order, so every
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


def one_blas_thread() -> AbstractContextManager[object]:
    """While our threads share the work. Were BLAS's to share each product, its sums would depend on their number."""
    return _blas().limit(limits=1)  # type: ignore[no-any-return]


@cache
def _blas() -> Any:
    """Finding the libraries takes milliseconds, so it is done once, when NumPy's and SciPy's are both loaded."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _helpers(_process: int) -> ThreadPoolExecutor:
    """Threads are kept, since a solver maps thousands of times. A forked process has none, and gets its own."""
    return ThreadPoolExecutor(1024)


def _end_openmp_threads() -> None:
    """End LightGBM's idle threads, for which a forked child would wait for ever. Both processes then start new ones."""
    if "lightgbm" in sys.modules:
        with suppress(OSError, AttributeError):  # Only GNU's OpenMP has this fault.
            ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_openmp_threads)


@dataclass(frozen=True)
class Executor:
    """Threads on this machine."""

    threads: int
    is_cluster: ClassVar[bool] = False

    @classmethod
    def local(cls, threads: int | None = None) -> "Executor":
        """Use `threads` threads, or by default every core that this process may run on."""
        if threads is None:
            allowed = getattr(os, "sched_getaffinity", None)
            return cls(len(allowed(0)) if allowed else os.cpu_count() or 1)
        if threads < 1:
            raise InputError(f"--threads must be 1 or more, not {threads}.")
        return cls(threads)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `function` to every item. The caller's thread takes part, so calls may be nested."""
        waiting, results, errors = deque(enumerate(items)), dict[int, Result](), dict[int, BaseException]()
        if self.threads == 1 or len(waiting) < 2:
            return [function(item) for _, item in waiting]

        def work() -> None:
            with suppress(IndexError):
                while not errors:
                    at, item = waiting.popleft()
                    try:
                        results[at] = function(item)
                    except BaseException as error:
                        errors[at] = error

        helpers = [_helpers(os.getpid()).submit(work) for _ in range(min(self.threads, len(waiting)) - 1)]
        try:
            work()
        finally:
            waiting.clear()
            wait([helper for helper in helpers if not helper.cancel()])
        if errors:
            raise errors[min(errors)]
        return [results[at] for at in range(len(results))]

    @property
    def workers(self) -> int:
        """The processes that share the work."""
        return 1

    def persist(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Like `map`, but the results stay where they were computed. Only this executor can look inside them."""
        return self.map(function, items)

    def fetch(self, held: Sequence[Result]) -> list[Result]:
        """Bring them here."""
        return list(held)

    def shuffle(self, held: Sequence[Sequence[Item]], n_parts: int) -> list[list[Item]]:
        """From lists of `n_parts` things each, to each part's things."""
        return [[own[part] for own in held] for part in range(n_parts)]

    def run_collective(
        self,
        function: Callable[[Item, Communicator, "Executor"], Result],
        shares: Sequence[Item],
        checkpoints: Path | None,
    ) -> list[Result]:
        """Run a team, with a share for each of the `workers`."""
        return [function(share, SINGLE_PROCESS, self) for share in shares]

    def stream(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, but holds only a few items and results at a time."""
        items = iter(items)
        # The first result comes at once: for callers who only want a look, and so that one item starts no thread.
        yield from map(function, islice(items, 1))
        pending: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > min(self.threads, 8):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


@dataclass(frozen=True)
class SplitExecutor(Executor):
    """For work that every member of a team would otherwise repeat. Each does a part, and all get every result."""

    communicator: Communicator

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """See `Executor`."""
        items, size = list(items), self.communicator.size
        parts = self.communicator.allgather(super().map(function, items[self.communicator.rank :: size]))
        return [parts[at % size][at // size] for at in range(len(items))]
