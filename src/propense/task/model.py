"""What the trained models of every task have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import polars as pl

from propense.core.errors import InputError
from propense.core.forking import check_fork
from propense.health.findings import Health
from propense.io.account import InputAccount
from propense.io.sources import Source
from propense.io.writers.atomic import replacing
from propense.report.content import Content
from propense.store import modelfile
from propense.task.live import Live
from propense.task.options import with_options
from propense.task.protocol import Result
from propense.task.reranker import Reranker
from propense.task.shared_options import LiveOptions


class Model(ABC):
    """A trained model. It describes itself from what it has kept of its training, and needs no data for that.

    Polars would hang in some forked processes, so every method that uses it calls `check_fork` first. For the
    methods that read data, `propense.task.executing.to_executor` does that.
    """

    task: ClassVar[str]
    """The name under which its task is registered."""
    state_class: ClassVar[type]
    """The dataclass of `fitted`."""

    def __init__(self, fitted: Any) -> None:
        self.fitted = fitted
        """What training gave, which is all that a model file holds."""

    @classmethod
    def from_stored(cls, state: Any, format_version: int) -> Self:
        """Return the model for the decoded state of a file. A task overrides this to complete an older format."""
        return cls(state)

    @property
    @abstractmethod
    def test(self) -> Result | None:
        """The figures of the data that was held out in training, or None if there was too little."""

    @abstractmethod
    def score_in_batches(self, data: Source, /, *arguments: Any, **options: Any) -> Iterable[pl.DataFrame]:
        """Return the table that ``propense score`` writes. It takes the task's ``score_options``."""

    @abstractmethod
    def evaluate(self, data: Source, /, *arguments: Any, **options: Any) -> Result:
        """Return the model's figures on data from after its training."""

    @abstractmethod
    def _summary(self) -> str:
        """Return the text of `summary`."""

    @abstractmethod
    def _report_content(self) -> Content:
        """Return what its report says."""

    @abstractmethod
    def _live(self, users: Source, items: Source) -> Live:
        """Return the model with these side tables, not yet warmed up."""

    def _reranking_live(self, options: LiveOptions) -> Live:
        """Return the model with a second stage that orders its lists, not yet warmed up."""
        raise InputError(f"--rank-with and --context do not apply to a model for {self.task}.")

    def summary(self) -> str:
        """Return what was read, the test figures and what the model is, in plain words.

        Example:
            >>> import propense
            >>> model = propense.train_clicks(propense.simulate_clicks(2000), model="lr")
            >>> "2,000" in model.summary()
            True
        """
        check_fork()
        return self._summary()

    @with_options(LiveOptions)
    def live(self, options: LiveOptions) -> Live:
        """Return the model ready to answer requests, with its side tables read and its kernels compiled.

        Args:
            options: The fields of `LiveOptions`, as keywords.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(2000)
            >>> live = propense.train_clicks(table, model="lr").live()
            >>> len(live.score(table.head(3).to_dicts()))
            3
        """
        check_fork()
        has_second_stage = options.rank_with is not None or options.context
        live = self._reranking_live(options) if has_second_stage else self._live(options.users, options.items)
        live.warm_up()
        return live

    def without_state(self) -> Self:
        """Return the model without what only further training needs: smaller, and not to be resumed.

        Example:
            >>> import propense
            >>> model = propense.train_clicks(propense.simulate_clicks(2000), model="lr")
            >>> model.without_state().save("served.propense")
        """
        return self

    def as_reranker(self) -> Reranker | None:
        """Return what lets the model reorder another model's candidates, or None if it cannot."""
        return None

    @property
    def health(self) -> Health:
        """What the health check found at training."""
        check_fork()
        return self._report_content().health

    @property
    def accounts(self) -> tuple[InputAccount, ...]:
        """What training read of its main table, and then of each side table. Empty if that was not recorded."""
        return tuple(self.fitted.accounts)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Each table of the report, by name."""
        check_fork()
        content = self._report_content()
        tables = {**content.tables, "health": content.health.table(), "features": content.health.features}
        return {name: table.clone() for name, table in tables.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `propense.load`.

        Args:
            path: The file to write. An earlier file of that name survives any failure.

        Example:
            >>> import propense
            >>> propense.train_clicks(propense.simulate_clicks(2000), model="lr").save("ads.propense")
        """
        check_fork()
        modelfile.save(Path(path).expanduser(), self.task, self.fitted)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one HTML file that needs no network.

        Args:
            path: The file to write.

        Example:
            >>> import propense
            >>> propense.train_clicks(propense.simulate_clicks(2000), model="lr").report("ads.html")
        """
        from propense.report.render import page

        check_fork()
        with replacing(Path(path).expanduser()) as file:
            file.write(page(self._report_content(), self.accounts).encode())

    def _repr_html_(self) -> str:
        from propense.report.render import notebook

        check_fork()
        return notebook(self._report_content(), self.summary())
