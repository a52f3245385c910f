"""A model that is ready for requests: rows come and go as dicts, and side tables are read once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.forking import check_fork
from propense.io.readers.records import Record
from propense.task.arguments import Day
from propense.task.monitor import Monitor

Rows = list[dict[str, Any]]
ONE_THREAD = Executor(1)
"""A request is scored on the thread that brought it."""
MAX_TOP = 100_000
"""The most rows that a caller may ask to keep."""


def checked_top(top: int) -> int:
    """Return `top` if it is a possible number of rows to keep."""
    if not (isinstance(top, int) and 1 <= top <= MAX_TOP):
        raise InputError(f"--top takes a whole number from 1 to {MAX_TOP:,}, not {top!r}.")
    return top


class Live(ABC):
    """A model that answers requests, made by ``model.live()``. Any number of threads may use it at once.

    Example:
        >>> import propense
        >>> live = propense.train_clicks(propense.simulate_clicks(2000), model="lr").live()
        >>> "ad_id" in live.columns
        True
    """

    columns: list[str]
    """The columns of a request's rows."""
    is_quick: ClassVar[bool] = False
    """Whether scoring a few rows takes less time than handing them to a thread."""
    score_column: ClassVar[str] = ""
    """The column of an answer whose values a monitor counts, if any."""
    _monitor: Monitor | None = None

    def score(self, rows: Sequence[Record], *, as_of: Day | None = None, top: int | None = None) -> Rows:
        """Return the rows that the model's ``score`` would give, as dicts.

        Args:
            rows: Impressions; or every event of one user or several.
            as_of: The scoring day. An activity model requires it, and a click model takes none.
            top: The most users, or the most items a user.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(2000)
            >>> live = propense.train_clicks(table, model="lr").live()
            >>> 0 < live.score(table.head(1).to_dicts())[0]["probability"] < 1
            True
        """
        check_fork()
        return self._recorded(self._score(rows, as_of, top))

    def rank(
        self, user: Record, candidates: Sequence[Record], *, rows: Sequence[Record] = (), top: int | None = None
    ) -> Rows:
        """Return one user's candidates with their ``rank``, the best first.

        A match model puts last, with a ``score`` of None, those that it does not know or that the user turned down.

        Args:
            user: The columns that all candidates share. A click model ranks at its first position, or at the one here.
            candidates: The columns of each candidate. Without any, a match model ranks its whole catalogue.
            rows: For a match model, the user's history. Its items are left out only if there are no `candidates`.
            top: The most candidates to return.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(2000).select("user_id", "ad_id", "click")
            >>> live = propense.train_clicks(table, model="lr").live()
            >>> [row["rank"] for row in live.rank({"user_id": "u1"}, [{"ad_id": "a1"}, {"ad_id": "a2"}])]
            [1, 2]
        """
        check_fork()
        return self._recorded(self._rank(user, candidates, rows, top))

    def start_monitoring(self) -> Monitor:
        """Count scores and unseen values from now on, as the server does for ``/metrics``, and return the monitor.

        Example:
            >>> import propense
            >>> table = propense.simulate_clicks(2000)
            >>> live = propense.train_clicks(table, model="lr").live()
            >>> monitor = live.start_monitoring()
            >>> answer = live.score([table.row(0, named=True) | {"device": "watch"}])
            >>> monitor.counts().unseen["device"]
            1
        """
        self._monitor = self._new_monitor()
        return self._monitor

    def _new_monitor(self) -> Monitor:
        """Return a monitor that is ready for requests. A task that can tell unseen values has it count them."""
        return Monitor()

    def _recorded(self, answer: Rows) -> Rows:
        if self._monitor and self.score_column:
            self._monitor.add_scores([row[self.score_column] for row in answer if row[self.score_column] is not None])
        return answer

    @abstractmethod
    def _score(self, rows: Sequence[Record], as_of: Day | None, top: int | None) -> Rows:
        """Do the work of `score`."""

    def _rank(self, user: Record, candidates: Sequence[Record], history: Sequence[Record], top: int | None) -> Rows:
        """Do the work of `rank`."""
        raise InputError("This model does not rank candidates.")

    @abstractmethod
    def warm_up(self) -> None:
        """Compile what requests will need. ``model.live()`` has already done so."""
