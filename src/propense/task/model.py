"""What trained models of every task have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from propense.core.forking import check_fork
from propense.health.findings import Health
from propense.io.account import InputAccount
from propense.io.sources import Source
from propense.io.writers.atomic import replacing
from propense.report.content import Content
from propense.store import modelfile
from propense.task.live import Live


def _checking_fork(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        check_fork()
        return method(*arguments, **keywords)

    return checked


class Model(ABC):
    """A model describes itself from what it has kept of its training, and needs no data for that."""

    task: ClassVar[str]
    """``activity``, ``clicks`` or ``match``."""

    @property
    def fitted(self) -> Any:
        """What training gave. Every method starts from it, so none can hang in a forked process."""
        check_fork()
        return self._fitted

    @fitted.setter
    def fitted(self, fitted: Any) -> None:
        self._fitted = fitted

    @abstractmethod
    def summary(self) -> str:
        """What was read and how the model did, in plain words."""

    @abstractmethod
    def live(self, *, users: Source = None, items: Source = None) -> Live:
        """The model, ready to answer requests."""

    @staticmethod
    def _warm(live: Live) -> Live:
        live.warm_up()
        for name in "score", "rank":
            setattr(live, name, _checking_fork(getattr(live, name)))
        return live

    @abstractmethod
    def _content(self) -> Content:
        """What its report says."""

    @property
    def health(self) -> Health:
        """What the health check found at training."""
        return self._content().health

    @property
    def accounts(self) -> tuple[InputAccount, ...]:
        """What training read of its main table, and then of each side table. A model of format 1 has none."""
        return tuple(self.fitted.accounts)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Each table of the report, by name."""
        content = self._content()
        tables = {**content.tables, "health": content.health.table(), "features": content.health.features}
        return {name: table.clone() for name, table in tables.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file. An earlier file of that name survives any failure."""
        modelfile.save(Path(path).expanduser(), self.task, self.fitted)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one HTML file that needs no network."""
        from propense.report.render import page

        with replacing(Path(path).expanduser()) as file:
            file.write(page(self._content(), self.accounts).encode())

    def _repr_html_(self) -> str:
        from propense.report.render import notebook

        return notebook(self._content(), self.summary())
