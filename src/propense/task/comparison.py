"""The result of ``compare``, as a table and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from propense.metrics.intervals import Estimate, format_estimate
from propense.metrics.names import GAUC_NOTE, METRIC_FORMATS
from propense.metrics.scorecard import DecisionThreshold

_LOW_GAUC = 0.45
"""Below this, a per-user AUC looks like a fault and gets the note."""
_METRICS_A_BLOCK = 3
_SPREAD_TITLES = {"seed_spread": "spread over seeds", "bias_and_noise": "bias and noise", "variance": "variance"}


@dataclass(frozen=True)
class Comparison:
    """Learners and simple rules, evaluated on the same splits.

    Example:
        >>> import propense
        >>> comparison = propense.compare_clicks(propense.simulate_clicks(2000), models="lr")
        >>> comparison.main, comparison.table["verdict"][0]
        ('log_loss', 'best')
    """

    described: str
    """The data and the splits, in words."""
    main: str
    """The metric that orders the learners."""
    decision: DecisionThreshold
    table: pl.DataFrame
    """A row for each learner and rule, the best first. Each metric has its ``_low`` and ``_high`` too."""

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values, ready for JSON."""
        return {
            "described": self.described,
            "main": self.main,
            **vars(self.decision),
            "learners": self.table.to_dicts(),
        }

    def summary(self) -> str:
        """Return every metric with its 95% interval, and then the verdict."""
        rows = self.table.to_dicts()
        metrics = [name for name in METRIC_FORMATS if name in self.table]
        blocks = [self.described]
        for start in range(0, len(metrics), _METRICS_A_BLOCK):
            names = metrics[start : start + _METRICS_A_BLOCK]
            cells = [[_metric_cell(row, name) for name in names] for row in rows]
            blocks.append(self._aligned([METRIC_FORMATS[name][0] for name in names], cells))
        if "accuracy" in metrics:
            blocks.append(
                f"The last four are at a threshold of {self.decision.threshold:g}, with beta {self.decision.beta:g}."
            )
        if "gauc" in metrics and (self.table["gauc"].min() or 1) < _LOW_GAUC:  # type: ignore[operator]
            blocks.append(GAUC_NOTE)
        spreads = [name for name in _SPREAD_TITLES if name in self.table]
        if spreads:
            cells = [["" if row["is_rule"] else f"{row[name]:.3g}" for name in spreads] for row in rows]
            blocks.append(self._aligned([_SPREAD_TITLES[name] for name in spreads], cells))
        cells = [[*_cost_cells(row), self._verdict(row)] for row in rows]
        blocks.append(self._aligned(["time", "size", f"{METRIC_FORMATS[self.main][0]} against the best"], cells))
        return "\n\n".join(blocks)

    def _verdict(self, row: Mapping[str, Any]) -> str:
        if row["verdict"] == "best":
            return "best"
        best = self.table[self.main][0] or 1.0
        relative_gap = Estimate(row["behind"] / best, row["behind_low"] / best, row["behind_high"] / best)
        return f"{format_estimate(relative_gap, '+.1%')}: {row['verdict']}"

    def _aligned(self, titles: Sequence[str], cells: Sequence[Sequence[str]]) -> str:
        """Return a text table with a line of `cells` for each learner."""
        lines = [["", *titles], *([name, *row] for name, row in zip(self.table["learner"], cells, strict=True))]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _metric_cell(row: Mapping[str, Any], name: str) -> str:
    estimate = None if row[name] is None else Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"])
    return format_estimate(estimate, METRIC_FORMATS[name][1])


def _cost_cells(row: Mapping[str, Any]) -> list[str]:
    if row["is_rule"]:
        return ["", ""]
    return [f"{row['seconds']:.2f} s", f"{row['bytes'] / 1000:,.0f} kB"]
