"""Detects a forked process that cannot use Polars.

A fork copies Polars' thread pools without their threads, so the child's first query would wait for ever.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_THREADS = Path("/proc/self/task")
_POOL_THREAD_NAMES = ("polars-0", "tokio-", "async-executor")


@dataclass
class _Process:
    has_worked: bool = False
    """Whether Propense has worked on data in this process."""
    had_pools_at_fork: bool = False
    has_lost_pools: bool = False


_PROCESS = _Process()


def check_fork() -> None:
    """Raise where Polars would hang. Call it before any work on data."""
    if _PROCESS.has_lost_pools:
        raise RuntimeError(
            "This process was forked after its parent had worked on data, and Polars would hang in it. Start it with "
            "multiprocessing.get_context('spawn'), or leave training, scoring and model.live() until after the fork."
        )
    _PROCESS.has_worked = True


def _has_pools() -> bool:
    """Return whether Polars has started its threads. Only Linux lists them, and elsewhere any work counts."""
    if not _THREADS.is_dir():
        return _PROCESS.has_worked
    for thread in _THREADS.iterdir():
        with suppress(OSError):  # The thread has just ended.
            if (thread / "comm").read_text(errors="replace").startswith(_POOL_THREAD_NAMES):
                return True
    return False


def _before_fork() -> None:
    _PROCESS.had_pools_at_fork = _has_pools()


def _in_child() -> None:
    _PROCESS.has_lost_pools |= _PROCESS.had_pools_at_fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
