"""The communicator on Dask. Each rank is one long task, and messages go straight between workers through actors."""

import queue
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle, islice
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

_MAX_ATTEMPTS = 10
_SECONDS_FOR_WORKERS = 600
_SECONDS_FOR_A_REPLACEMENT = 10
_POLL_SECONDS = 0.5
_POLLS_BEFORE_RAISING = 6
"""A rank may fail of a lost worker before the scheduler notices the loss, so its error is held back this long."""

_MAILBOXES: WeakValueDictionary[tuple[str, int], "Mailbox"] = WeakValueDictionary()
"""The mailboxes in this process, by attempt and rank. A rank reads its mailbox here, without going through Dask."""


class _CancelledError(Exception):
    """Another rank is gone, or the client."""


class Mailbox:
    """A Dask actor that receives one rank's messages, in a queue for each sender."""

    def __init__(self, attempt: str, rank: int, size: int) -> None:
        self.queues: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(size)]
        self.is_closed = False
        self.progress = ""
        _MAILBOXES[attempt, rank] = self

    async def post(self, sender: int, message: Any) -> None:
        """Queue a message. A sender waits for each to arrive, so its messages stay in order.

        As a coroutine, this needs none of the worker's threads.
        """
        self.queues[sender].put(message)


class _DaskCommunicator(Communicator):
    """One rank's communicator, made inside its task. `mailboxes` are the actors of all ranks."""

    def __init__(self, attempt: str, rank: int, mailboxes: Sequence[Any], checkpoints: Path | None) -> None:
        self.size = len(mailboxes)
        self.rank = rank
        self._mailboxes = mailboxes
        self._inbox = _MAILBOXES[attempt, rank]
        self._solve = 0
        self._task = get_worker().state.tasks[get_worker().get_current_task()]
        self._checkpoints = Checkpoints(checkpoints, self) if checkpoints else None

    def alltoall(self, messages: Sequence[Value]) -> list[Value]:
        other_ranks = [rank for rank in range(self.size) if rank != self.rank]
        sends = [self._mailboxes[rank].post(self.rank, messages[rank]) for rank in other_ranks]
        received = list(messages)  # This rank's message to itself stays.
        for rank in other_ranks:
            received[rank] = self._wait_for(self._inbox.queues[rank].get)
        for send in sends:
            self._wait_for(send.result)
        return received

    def load_checkpoint(self, kind: type[Value]) -> Value | None:
        self._solve += 1
        return self._checkpoints.load(self._solve, kind) if self._checkpoints else None

    def save_checkpoint(self, state: Any, *, iteration: int, is_final: bool) -> None:
        self._inbox.progress = f"Fit {self._solve} on the cluster: iteration {iteration}"
        self._raise_if_cancelled()
        if self._checkpoints:
            self._checkpoints.save_if_due(self._solve, iteration, state, is_final=is_final)

    def _wait_for(self, get: Callable[..., Value]) -> Value:
        """Block on ``get(timeout=...)`` until it returns, or until the attempt is cancelled."""
        while True:
            self._raise_if_cancelled()
            with suppress(queue.Empty, TimeoutError):
                return get(timeout=_POLL_SECONDS)

    def _raise_if_cancelled(self) -> None:
        # Dask only marks a running task whose client is gone, and does not even mark one that has lost an actor.
        if self._inbox.is_closed or self._task.state == "cancelled":
            raise _CancelledError


def call_on_worker(function: Callable[..., Value], *arguments: Any) -> Value:
    """Call `function`, turning a panic of Polars into an Exception. Dask would wait for ever on anything else."""
    try:
        return function(*arguments)
    except PanicException as error:
        raise RuntimeError(str(error)) from error


def _run_rank(
    function: Callable[[Any, Communicator, Executor], Value],
    shard: Any,
    attempt: str,
    rank: int,
    mailboxes: Sequence[Any],
    checkpoints: Path | None,
) -> Value:
    secede()  # After a loss, a worker may have more ranks than threads.
    communicator = _DaskCommunicator(attempt, rank, mailboxes, checkpoints)
    return call_on_worker(function, shard, communicator, Executor(get_worker().state.nthreads))


def run_collective(client: Client, function: Future, shards: Sequence[Any], checkpoints: Path | None) -> list[Any]:
    """Run `function` with one rank for each shard, as `Executor.run_collective` describes.

    When a worker is lost, all ranks start again from the last checkpoint, with the same shards on the workers left.
    """
    for _ in range(_MAX_ATTEMPTS):
        client.wait_for_workers(1, _SECONDS_FOR_WORKERS)
        attempt = uuid.uuid4().hex
        workers = list(islice(cycle(sorted(client.nthreads())), len(shards)))
        mailboxes = [
            client.submit(Mailbox, attempt, rank, len(workers), actor=True, workers=[worker])
            for rank, worker in enumerate(workers)
        ]
        tasks = [
            client.submit(
                _run_rank,
                function,
                shard,
                attempt,
                rank,
                mailboxes,
                checkpoints,
                workers=[worker],
                key=f"rank-{attempt}-{rank}",
            )
            for rank, (shard, worker) in enumerate(zip(shards, workers, strict=True))
        ]
        try:
            if _wait_for_ranks(client, tasks, workers, attempt):
                return list(client.gather(tasks))
        finally:
            client.run(_close_mailboxes, attempt, on_error="ignore")
            client.cancel([*tasks, *mailboxes])
        note(f"A worker was lost. Going on from {'the last checkpoint' if checkpoints else 'the start'}.")
        with suppress(TimeoutError):
            client.wait_for_workers(len(set(workers)), _SECONDS_FOR_A_REPLACEMENT)
    raise OSError(f"the cluster lost a worker {_MAX_ATTEMPTS} times, perhaps for want of memory")


def _wait_for_ranks(client: Client, tasks: Sequence[Future], workers: Sequence[str], attempt: str) -> bool:
    """Show progress until all tasks finish (True) or a worker is lost (False). Any other failure is raised."""
    polls_with_failure = 0
    while not all(task.status == "finished" for task in tasks):
        with suppress(TimeoutError), client.as_current():
            wait([task for task in tasks if not task.done()] or tasks, _POLL_SECONDS, "FIRST_COMPLETED")
        if not set(workers) <= set(client.nthreads()):
            return False
        if failed := [task for task in tasks if task.status in ("error", "cancelled")]:
            polls_with_failure += 1
            if polls_with_failure > _POLLS_BEFORE_RAISING:
                failed[0].result()
            time.sleep(_POLL_SECONDS)
        for text in client.run(_read_progress, attempt, workers=workers[:1], on_error="ignore").values():
            step(text or "Preparing the rows on the cluster")
    return True


def _read_progress(attempt: str) -> str:
    mailbox = _MAILBOXES.get((attempt, 0))
    return mailbox.progress if mailbox else ""


def _close_mailboxes(attempt: str) -> None:
    for (mailbox_attempt, _), mailbox in list(_MAILBOXES.items()):
        if mailbox_attempt == attempt:
            mailbox.is_closed = True
