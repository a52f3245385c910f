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
from propense.task.reasons import Phrases

_SHOWN_DAYS, _SHOWN_TOPICS, _SHOWN_STAGES, _BAR = 12, 12, 7, 20


@dataclass(frozen=True)
class Explanation:
    """`base` and the contributions add up to the log-odds of the probability, or else to the expected total."""

    headline: str
    score: Mapping[str, Any]
    """The row that ``score`` gives."""
    base: float
    """That of the average row."""
    contributions: pl.DataFrame
    """``topic``, ``reason`` and ``contribution``, the largest first."""
    by_trees: pl.DataFrame
    """The ``probability`` with each number of ``trees``. Empty for a model without any."""
    timeline: pl.DataFrame
    """A user's days with events. Empty for an impression."""

    @classmethod
    def of(
        cls, headline: str, score: Mapping[str, Any], topics: Sequence[str], say: Phrases, parts: Attributions, staged: Floats,
        timeline: pl.DataFrame,
    ) -> "Explanation":  # fmt: skip
        """From what a task knows of one row."""
        reasons = [say(topic, np.zeros(1, np.int64), own > 0)[0][0] for topic, own in enumerate(parts.values[0])]
        table = pl.DataFrame({"topic": topics, "reason": reasons, "contribution": parts.values[0]})
        table = table.sort(pl.col("contribution").abs(), descending=True, maintain_order=True)
        by_trees = pl.DataFrame({"trees": np.arange(staged.shape[1]), "probability": probabilities(staged[0])})
        return cls(headline, score, parts.base, table, by_trees, timeline)

    def summary(self) -> str:
        """In plain words."""
        return "\n\n".join(filter(None, [self.headline, self._days(), self._parts(), self._trees()]))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        tables = {
            name: list(map(_plain, own.to_dicts())) for name, own in vars(self).items() if isinstance(own, pl.DataFrame)
        }
        return {"score": _plain(self.score), "base": self.base, **tables}

    def _days(self) -> str:
        if self.timeline.is_empty():
            return ""
        lines = [
            f"The last {min(_SHOWN_DAYS, self.timeline.height)} of {counted(self.timeline.height, 'day')} with events:"
        ]
        for day in self.timeline.tail(_SHOWN_DAYS).iter_rows(named=True):
            amount = f"{day['amount']:>11,.2f}" if day.get("amount") else " " * 11 * ("amount" in day)
            lines.append(
                f"  {day['day']}  {counted(day['events'], 'event'):>12}{amount}  {day.get('actions', '')}".rstrip()
            )
        return "\n".join(lines)

    def _parts(self) -> str:
        values, is_total = self.contributions["contribution"], "expected" in self.score
        rows = [(reason, value) for _, reason, value in self.contributions.head(_SHOWN_TOPICS).iter_rows() if value]
        if rest := values[_SHOWN_TOPICS:].sum():
            rows.append(("everything else", rest))
        largest, total = max((abs(value) for _, value in rows), default=1.0), self.base + float(values.sum())

        def level(value: float, name: str) -> str:
            return f"  {value:>9.2f}  {'':<{_BAR}}  {name}" + f" ({sigmoid(np.array(value)):.1%})" * (not is_total)

        return "\n".join([
            "What adds up to it:" if is_total else "What adds up to its log-odds:",
            level(self.base, "a usual row" if "row" in self.score else "a usual active user"),
            *(f"  {v:>+9.2f}  {'-+'[v > 0] * round(_BAR * abs(v) / largest):<{_BAR}}  {reason}" for reason, v in rows),
            level(total, "in all"),
        ])  # fmt: skip

    def _trees(self) -> str:
        if self.by_trees.is_empty():
            return ""
        at = np.unique(np.geomspace(1, self.by_trees.height, _SHOWN_STAGES).round().astype(int) - 1)
        steps = [f"  {counted(trees, 'tree'):>10}  {p:6.1%}" for trees, p in self.by_trees[at].iter_rows()]
        return "\n".join(["The probability as trees are added:", *steps])


def _plain(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, dt.date) else value for name, value in row.items()}
