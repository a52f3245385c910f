"""Holds the model that answers, and replaces it when its file or a side table changes."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from propense.core.errors import InputError
from propense.io.databases import is_address
from propense.io.sources import files
from propense.task.live import Live
from propense.task.loading import load

log = logging.getLogger("propense.serve")
_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Loaded:
    """A request keeps the one that it started with."""

    live: Live
    details: dict[str, Any]
    is_quick: bool
    """Whether a few rows take less time than handing them to a thread."""


class ModelReloader:
    """`current` is always warm."""

    def __init__(self, path: Path, users: str | None, items: str | None) -> None:
        self._path, self._users, self._items = path, users, items
        self._stamp, self.loads, self.failures, self.problem = self._stamps(), 1, 0, ""
        self.current = self._load()

    def refresh(self) -> None:
        """Load what has changed. If that fails, the earlier model goes on answering."""
        if (stamp := self._stamps()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self.current = self._load()
        except Exception as error:  # Whatever a new file does, the watching must go on.
            self.failures, self.problem = self.failures + 1, str(error)
            log.warning("The earlier model goes on serving. %s", error)
        else:
            self.loads, self.problem = self.loads + 1, ""
            log.info("Loaded %s anew.", self._path)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh on a thread of its own."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                self.refresh()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _load(self) -> Loaded:
        model = load(self._path)
        live = model.live(users=self._users, items=self._items)
        details = {"task": model.task, "model": repr(model).strip("<>"), "columns": live.columns}
        details |= {"summary": model.summary(), "test": model.test and model.test.to_dict()}
        return Loaded(live, details, model.task == "clicks")

    def _stamps(self) -> object:
        try:
            found = [
                file.stat()
                for source in (self._path, self._users, self._items)
                if source and not is_address(source)
                for file in files(source)
            ]
        except (InputError, OSError):
            return None
        return [(own.st_ino, own.st_size, own.st_mtime_ns) for own in found]
