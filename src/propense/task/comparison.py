"""The result of ``compare``, as a table and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from propense.metrics.intervals import ANY_SIZE, Estimate, shown
from propense.metrics.scorecard import DecisionThreshold

# Each measure's title and format, in the order in which they are shown.
MEASURES: Mapping[str, tuple[str, str]] = {
    "log_loss": ("log loss", ".4f"),
    "normalised_entropy": ("normalised entropy", ".3f"),
    "brier": ("Brier score", ".4f"),
    "auc": ("ROC-AUC", ".3f"),
    "gauc": ("per-user AUC", ".3f"),
    "lift": ("lift in the top 10%", ".2f"),
    "pr_auc": ("PR-AUC", ".3f"),
    "pr_auc_negative": ("PR-AUC, negative class", ".3f"),
    "break_even": ("break-even point", ".3f"),
    "predicted_over_observed": ("predicted / observed", ".3f"),
    "calibration_error": ("calibration error", ".4f"),
    "accuracy": ("accuracy", ".3f"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "f_beta": ("F-beta", ".3f"),
    "mse": ("MSE", ANY_SIZE),
    "mae": ("MAE", ANY_SIZE),
    "mean_expected": ("mean expected", ANY_SIZE),
}
GAUC_NOTE = (
    "Per-user AUC compares the rows of one user. Over days it is often below 0.5: a visit raises the score just as it "
    "leaves the horizon."
)
_EXTRAS = {"seed_spread": "spread over seeds", "bias_and_noise": "bias and noise", "variance": "variance"}


@dataclass(frozen=True)
class Comparison:
    """`table` has a row for each learner and rule, the best first; and for each measure, ``_low`` and ``_high``."""

    described: str
    main: str
    """The measure that orders them."""
    decision: DecisionThreshold
    table: pl.DataFrame

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, ready for JSON."""
        return {
            "described": self.described,
            "main": self.main,
            **vars(self.decision),
            "learners": self.table.to_dicts(),
        }

    def summary(self) -> str:
        """Every measure with its 95% interval, and then the verdict."""
        rows, measures = self.table.to_dicts(), [name for name in MEASURES if name in self.table]
        blocks = [self.described]
        for first in range(0, len(measures), 3):
            some = measures[first : first + 3]
            blocks.append(
                self._aligned(
                    [MEASURES[name][0] for name in some], [[_cell(row, name) for name in some] for row in rows]
                )
            )
        if "accuracy" in measures:
            blocks.append(
                f"The last four are at a threshold of {self.decision.threshold:g}, with beta {self.decision.beta:g}."
            )
        if "gauc" in measures and (self.table["gauc"].min() or 1) < 0.45:  # type: ignore[operator]
            blocks.append(GAUC_NOTE)
        if extras := [name for name in _EXTRAS if name in self.table]:
            cells = [["" if row["is_rule"] else f"{row[name]:.3g}" for name in extras] for row in rows]
            blocks.append(self._aligned([_EXTRAS[name] for name in extras], cells))
        costs = [
            ["", ""] if row["is_rule"] else [f"{row['seconds']:.2f} s", f"{row['bytes'] / 1000:,.0f} kB"]
            for row in rows
        ]
        verdicts = [[*cost, self._verdict(row)] for cost, row in zip(costs, rows, strict=True)]
        blocks.append(self._aligned(["time", "size", f"{MEASURES[self.main][0]} against the best"], verdicts))
        return "\n\n".join(blocks)

    def _verdict(self, row: Mapping[str, Any]) -> str:
        best = self.table[self.main][0] or 1.0
        behind = shown(Estimate(*(row[f"behind{end}"] / best for end in ("", "_low", "_high"))), "+.1%")
        return "best" if row["verdict"] == "best" else f"{behind}: {row['verdict']}"

    def _aligned(self, titles: Sequence[str], cells: Sequence[Sequence[str]]) -> str:
        lines = [["", *titles], *([name, *own] for name, own in zip(self.table["learner"], cells, strict=True))]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(row: Mapping[str, Any], name: str) -> str:
    found = None if row[name] is None else Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"])
    return shown(found, MEASURES[name][1])
