"""A team on Dask: a long task a member, who send one another their messages straight through Dask's actors."""

import queue
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from distributed import Client, Future, get_worker, secede, wait
from polars.exceptions import PanicException

from propense.cluster.checkpoints import Checkpoints
from propense.core.communicator import Communicator
from propense.core.executor import Executor
from propense.core.progress import note, step

Value = TypeVar("Value")
_ATTEMPTS, _SECONDS_FOR_WORKERS, _SECONDS_FOR_A_REPLACEMENT = 10, 600, 10
_BOXES: WeakValueDictionary[tuple[str, int], "Mailbox"] = WeakValueDictionary()
"""Those of this process, by attempt and member."""


class _CancelledError(Exception):
    """Another member is gone, or the client."""


class Mailbox:
    """An actor. Its methods are coroutines, so that they need none of the worker's threads."""

    def __init__(self, attempt: str, member: int, size: int) -> None:
        self.queues: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(size)]
        self.is_closed, self.progress = False, ""
        _BOXES[attempt, member] = self

    async def post(self, sender: int, message: Any) -> None:
        """Each sender's messages come in order, since it waits for the last to arrive."""
        self.queues[sender].put(message)


class _Member(Communicator):
    def __init__(self, attempt: str, member: int, boxes: Sequence[Any], checkpoints: Path | None) -> None:
        self.size, self.rank, self._boxes = len(boxes), member, boxes
        self._own, self._solve = _BOXES[attempt, member], 0
        self._task = get_worker().state.tasks[get_worker().get_current_task()]
        self._checkpoints = checkpoints and Checkpoints(checkpoints, self)

    def alltoall(self, messages: Sequence[Value]) -> list[Value]:
        others = [(box, messages[at]) for at, box in enumerate(self._boxes) if at != self.rank]
        sent = [box.post(self.rank, message) for box, message in others]
        received = [
            messages[at] if at == self.rank else self._awaited(self._own.queues[at].get) for at in range(self.size)
        ]
        for own in sent:
            self._awaited(own.result)
        return received

    def _awaited(self, get: Callable[..., Value]) -> Value:
        while True:
            self._end_if_cancelled()
            with suppress(queue.Empty, TimeoutError):
                return get(timeout=0.5)

    def _end_if_cancelled(self) -> None:
        """Dask only marks a running task whose client is gone, and does not even mark one that has lost an actor."""
        if self._own.is_closed or self._task.state == "cancelled":
            raise _CancelledError

    def load_checkpoint(self, kind: type[Value]) -> Value | None:
        self._solve += 1
        return self._checkpoints.read(self._solve, kind) if self._checkpoints else None

    def save_checkpoint(self, state: Any, *, is_final: bool) -> None:
        self._own.progress = f"Fit {self._solve} on the cluster: iteration {state.course.last.iterations}"
        self._end_if_cancelled()
        if self._checkpoints:
            self._checkpoints.offer(self._solve, state, is_final=is_final)


def call(function: Callable[..., Value], *arguments: Any) -> Value:
    """On a worker."""
    try:
        return function(*arguments)
    except PanicException as error:  # Dask would wait for ever on what is no Exception.
        raise RuntimeError(str(error)) from error


def _take_part(
    function: Callable[[Any, Communicator, Executor], Value], share: Any, attempt: str, member: int, boxes: Sequence[Any],
    checkpoints: Path | None,
) -> Value:  # fmt: skip
    secede()  # After a loss, a worker may have more members than threads.
    return call(function, share, _Member(attempt, member, boxes, checkpoints), Executor(get_worker().state.nthreads))


def run_collective(client: Client, function: Future, shares: Sequence[Any], checkpoints: Path | None) -> list[Any]:
    """When a worker is lost, all go on from the last checkpoint, with the same shares on the workers there are."""
    for _ in range(_ATTEMPTS):
        client.wait_for_workers(1, _SECONDS_FOR_WORKERS)
        attempt, homes = uuid.uuid4().hex, [home for home, _ in zip(cycle(sorted(client.nthreads())), shares)]
        boxes = [
            client.submit(Mailbox, attempt, at, len(homes), actor=True, workers=[home]) for at, home in enumerate(homes)
        ]
        members = [
            client.submit(
                _take_part,
                function,
                share,
                attempt,
                at,
                boxes,
                checkpoints,
                workers=[home],
                key=f"member-{attempt}-{at}",
            )
            for at, (share, home) in enumerate(zip(shares, homes, strict=True))
        ]
        try:
            if _all_finish(client, members, homes, attempt):
                return list(client.gather(members))
        finally:
            client.run(_close, attempt, on_error="ignore")
            client.cancel([*members, *boxes])
        note(f"A worker was lost. Going on from {'the last checkpoint' if checkpoints else 'the start'}.")
        with suppress(TimeoutError):
            client.wait_for_workers(len({*homes}), _SECONDS_FOR_A_REPLACEMENT)
    raise OSError(f"the cluster lost a worker {_ATTEMPTS} times, perhaps for want of memory")


def _all_finish(client: Client, members: Sequence[Future], homes: Sequence[str], attempt: str) -> bool:
    """False if a worker is lost. A member's own error is raised."""
    suspicions = 0
    while not all(own.status == "finished" for own in members):
        with suppress(TimeoutError), client.as_current():
            wait([own for own in members if not own.done()] or members, 0.5, "FIRST_COMPLETED")
        if not {*homes} <= {*client.nthreads()}:
            return False
        if failed := [own for own in members if own.status in ("error", "cancelled")]:
            suspicions += 1
            if suspicions > 6:  # A member may notice a loss before the scheduler does.
                failed[0].result()
            time.sleep(0.5)
        for text in client.run(_progress, attempt, workers=homes[:1], on_error="ignore").values():
            step(text or "Preparing the rows on the cluster")
    return True


def _progress(attempt: str) -> str:
    return box.progress if (box := _BOXES.get((attempt, 0))) else ""


def _close(attempt: str) -> None:
    for (own, _), box in list(_BOXES.items()):
        box.is_closed |= own == attempt
