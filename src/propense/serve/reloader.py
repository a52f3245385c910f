"""Holds the model that answers, and replaces it when its file or a side table changes."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from propense.core.errors import InputError
from propense.io.databases import is_address
from propense.io.sources import list_files
from propense.task.live import Live
from propense.task.loading import load
from propense.task.monitor import Monitor

log = logging.getLogger("propense.serve")
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class LoadedModel:
    """A warm model. A request keeps the one that it started with."""

    live: Live
    monitor: Monitor
    details: dict[str, Any]
    """What ``/model`` says of it."""


class ModelReloader:
    """Keeps `current` in step with the files. A new model replaces it only once that is warm."""

    def __init__(
        self,
        path: Path,
        users: str | None,
        items: str | None,
        rank_with: str | None = None,
        context: Mapping[str, str] | None = None,
    ) -> None:
        self._path = path
        self._users = users
        self._items = items
        self._rank_with = rank_with
        self._context = context
        self._fingerprint = self._file_fingerprint()
        self.loads = 1
        self.failures = 0
        self.problem = ""
        """Why the newest files could not be loaded, if they could not."""
        self.current = self._load()

    def refresh(self) -> None:
        """Load what has changed. If that fails, the earlier model goes on answering."""
        fingerprint = self._file_fingerprint()
        if fingerprint == self._fingerprint:
            return
        self._fingerprint = fingerprint
        try:
            self.current = self._load()
        except Exception as error:  # Whatever a new file does, the watching must go on.
            self.failures += 1
            self.problem = str(error)
            log.warning("The earlier model goes on serving. %s", error)
        else:
            self.problem = ""
            self.loads += 1
            log.info("Loaded %s anew.", self._path)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh on a background thread while the context is open."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_POLL_SECONDS):
                self.refresh()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _load(self) -> LoadedModel:
        model = load(self._path)
        live = model.live(users=self._users, items=self._items, rank_with=self._rank_with, context=self._context)
        details = {
            "task": model.task,
            "model": repr(model).strip("<>"),
            "columns": live.columns,
            "summary": model.summary(),
            "test": model.test.to_dict() if model.test else None,
        }
        return LoadedModel(live=live, monitor=live.start_monitoring(), details=details)

    def _file_fingerprint(self) -> list[tuple[int, int, int]] | None:
        """Return what changes when one of the files does, or None if one is missing."""
        try:
            stats = [
                file.stat()
                for source in (self._path, self._users, self._items, self._rank_with)
                if source and not is_address(source)
                for file in list_files(source)
            ]
        except (InputError, OSError):
            return None
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]
