"""How one score comes about, for any task."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.core.progress import counted
from propense.learners.attributions import Attributions
from propense.metrics.losses import probabilities, sigmoid
from propense.task.reasons import ReasonTexts

_SHOWN_DAYS = 12
_SHOWN_GROUPS = 12
_SHOWN_STAGES = 7
_BAR_WIDTH = 20
_AMOUNT_WIDTH = 11


@dataclass(frozen=True)
class Explanation:
    """How one score comes about. Made by a model's ``explain``.

    `base` and the contributions add up to the log-odds of the probability, or else to the expected total.

    Example:
        >>> import math, propense
        >>> table = propense.simulate_clicks(2000)
        >>> explanation = propense.train_clicks(table, model="lr").explain(table, 7)
        >>> log_odds = explanation.base + explanation.contributions["contribution"].sum()
        >>> math.isclose(1 / (1 + math.exp(-log_odds)), explanation.score["probability"], rel_tol=1e-4)
        True
    """

    headline: str
    score: Mapping[str, Any]
    """The row that ``score`` gives."""
    base: float
    """The score of the average row."""
    contributions: pl.DataFrame
    """``topic``, ``reason`` and ``contribution`` for each group of features, the largest first."""
    by_trees: pl.DataFrame
    """The ``probability`` with each number of ``trees``. Empty for a model without any."""
    timeline: pl.DataFrame
    """A user's days with events. Empty for an impression."""

    @classmethod
    def from_attributions(
        cls,
        headline: str,
        score: Mapping[str, Any],
        group_titles: Sequence[str],
        phrases: ReasonTexts,
        attributions: Attributions,
        staged_log_odds: Floats,
        timeline: pl.DataFrame,
    ) -> "Explanation":
        """Return the explanation of one row.

        Args:
            headline: The first lines of the summary.
            score: The row that ``score`` gives.
            group_titles: The name of each group of features.
            phrases: What words a group's reason.
            attributions: Those of the one row.
            staged_log_odds: The row's log-odds as trees are added, of shape (1, stages).
            timeline: The user's days with events.
        """
        values = attributions.values[0]
        only_row = np.zeros(1, np.int64)
        reasons = [phrases(group, only_row, value > 0)[0][0] for group, value in enumerate(values)]
        contributions = pl.DataFrame({"topic": group_titles, "reason": reasons, "contribution": values})
        stages = staged_log_odds[0]
        return cls(
            headline=headline,
            score=score,
            base=attributions.base,
            contributions=contributions.sort(pl.col("contribution").abs(), descending=True, maintain_order=True),
            by_trees=pl.DataFrame({"trees": np.arange(len(stages)), "probability": probabilities(stages)}),
            timeline=timeline,
        )

    def summary(self) -> str:
        """Return the explanation in plain words."""
        blocks = [self.headline, self._timeline_text(), self._contributions_text(), self._trees_text()]
        return "\n\n".join(filter(None, blocks))

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as plain values, ready for JSON."""
        tables = {"contributions": self.contributions, "by_trees": self.by_trees, "timeline": self.timeline}
        rows = {name: list(map(_plain, table.to_dicts())) for name, table in tables.items()}
        return {"score": _plain(self.score), "base": self.base, **rows}

    def _timeline_text(self) -> str:
        if self.timeline.is_empty():
            return ""
        shown = self.timeline.tail(_SHOWN_DAYS)
        lines = [f"The last {shown.height} of {counted(self.timeline.height, 'day')} with events:"]
        for day in shown.iter_rows(named=True):
            line = f"  {day['day']}  {counted(day['events'], 'event'):>12}"
            if "amount" in day:
                line += (f"{day['amount']:,.2f}" if day["amount"] else "").rjust(_AMOUNT_WIDTH)
            lines.append(f"{line}  {day.get('actions', '')}".rstrip())
        return "\n".join(lines)

    def _contributions_text(self) -> str:
        values = self.contributions["contribution"]
        is_total = "expected" in self.score
        shown = [(reason, value) for _, reason, value in self.contributions.head(_SHOWN_GROUPS).iter_rows() if value]
        rest = values[_SHOWN_GROUPS:].sum()
        if rest:
            shown.append(("everything else", rest))
        largest = max((abs(value) for _, value in shown), default=1.0)

        def level_line(value: float, name: str) -> str:
            line = f"  {value:>9.2f}  {'':<{_BAR_WIDTH}}  {name}"
            return line if is_total else f"{line} ({sigmoid(np.array(value)):.1%})"

        lines = [
            "What adds up to it:" if is_total else "What adds up to its log-odds:",
            level_line(self.base, "a usual row" if "row" in self.score else "a usual active user"),
        ]
        for reason, value in shown:
            bar = ("+" if value > 0 else "-") * round(_BAR_WIDTH * abs(value) / largest)
            lines.append(f"  {value:>+9.2f}  {bar:<{_BAR_WIDTH}}  {reason}")
        lines.append(level_line(self.base + float(values.sum()), "in all"))
        return "\n".join(lines)

    def _trees_text(self) -> str:
        if self.by_trees.is_empty():
            return ""
        indices = np.unique(np.geomspace(1, self.by_trees.height, _SHOWN_STAGES).round().astype(int) - 1)
        lines = ["The probability as trees are added:"]
        for n_trees, probability in self.by_trees[indices].iter_rows():
            lines.append(f"  {counted(n_trees, 'tree'):>10}  {probability:6.1%}")
        return "\n".join(lines)


def _plain(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, dt.date) else value for name, value in row.items()}
