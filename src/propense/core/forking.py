"""Detects a forked process that cannot use Polars.

A fork copies Polars' thread pools without their threads, so the child's first query would wait for ever.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_THREAD_FOLDER = Path("/proc/self/task")
_POOL_THREAD_NAMES = ("polars-0", "tokio-", "async-executor")


@dataclass
class _ForkState:
    has_used_data: bool = False
    """Whether Propense has worked on data in this process."""
    had_pools_at_fork: bool = False
    has_lost_pools: bool = False


_STATE = _ForkState()


def check_fork() -> None:
    """Raise a RuntimeError in a process where Polars would hang. Call it before any work on data."""
    if _STATE.has_lost_pools:
        raise RuntimeError(
            "This process was forked after its parent had worked on data, and Polars would hang in it. Start it with "
            "multiprocessing.get_context('spawn'), or leave training, scoring and model.live() until after the fork."
        )
    _STATE.has_used_data = True


def _has_pools() -> bool:
    """Return whether Polars has started its threads. Only Linux lists them, and elsewhere any work counts."""
    if not _THREAD_FOLDER.is_dir():
        return _STATE.has_used_data
    for thread in _THREAD_FOLDER.iterdir():
        with suppress(OSError):  # The thread has just ended.
            if (thread / "comm").read_text(errors="replace").startswith(_POOL_THREAD_NAMES):
                return True
    return False


def _before_fork() -> None:
    _STATE.had_pools_at_fork = _has_pools()


def _after_fork_in_child() -> None:
    _STATE.has_lost_pools |= _STATE.had_pools_at_fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
