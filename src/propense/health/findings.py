"""The results of a health check."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from propense.core.errors import InputError

OK = "ok"
NOTE = "note"
WARNING = "warning"
STOP = "stop"
LEVELS = (OK, NOTE, WARNING, STOP)

_SHOWN_FEATURES = 8
_SUMMARY_WIDTH = 118


@dataclass(frozen=True)
class Finding:
    """The result of one check.

    Attributes:
        check: The check's name, such as ``leaks`` or ``drift``.
        level: ``ok``, ``note``, ``warning``, or ``stop`` if the data must not be trained on.
        text: What was found.
        advice: What to do about it. It is empty if the level is ``ok``.
    """

    check: str
    level: str
    text: str
    advice: str = ""


@dataclass(frozen=True)
class Health:
    """The result of `check_activity` or `check_clicks`.

    Attributes:
        findings: The result of every check, the worst first.
        features: For each feature, how well one split on it separates the labels, and its drift.

    Example:
        >>> import propense
        >>> health = propense.check_clicks(propense.simulate_clicks(20_000))
        >>> health.can_train
        True
    """

    findings: tuple[Finding, ...]
    features: pl.DataFrame

    @classmethod
    def of(cls, findings: list[Finding], features: pl.DataFrame) -> "Health":
        """Sort the findings by severity and the features by strength."""
        ordered = sorted(findings, key=lambda finding: -LEVELS.index(finding.level))
        return cls(tuple(ordered), features.sort("gini_decrease", descending=True, maintain_order=True))

    @property
    def alarms(self) -> tuple[Finding, ...]:
        """The findings that warn, or that stop training."""
        return tuple(finding for finding in self.findings if finding.level in (WARNING, STOP))

    @property
    def can_train(self) -> bool:
        """Whether the data can give a true model."""
        return all(finding.level != STOP for finding in self.findings)

    def enforce(self) -> "Health":
        """Raise an `InputError` if a finding stops training, and otherwise return this object."""
        if not self.can_train:
            raise InputError(
                " ".join(f"{finding.text} {finding.advice}" for finding in self.findings if finding.level == STOP)
            )
        return self

    def table(self) -> pl.DataFrame:
        """Return the findings as a table, one row each."""
        return pl.DataFrame(self.findings)

    def brief(self) -> str:
        """Describe only the alarms."""
        if not self.alarms:
            return "The health check raised no alarm."
        return "\n".join(
            ["The health check warns:", *(f"  - {finding.text} {finding.advice}" for finding in self.alarms)]
        )

    def summary(self) -> str:
        """Describe every finding, and the strongest features."""
        lines = [
            textwrap.fill(
                f"{finding.text} {finding.advice}",
                _SUMMARY_WIDTH,
                initial_indent=f"{finding.level:<8}{finding.check:<12}",
                subsequent_indent=" " * 20,
            )
            for finding in self.findings
        ]
        lines += ["", "The strongest features, each by one split:", "  Gini decrease  gain ratio"]
        for row in self.features.head(_SHOWN_FEATURES).iter_rows(named=True):
            lines.append(f"  {row['gini_decrease']:>13.4f}  {row['gain_ratio']:>10.3f}  {row['feature']}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, ready for JSON."""
        findings = list(map(asdict, self.findings))
        return {"can_train": self.can_train, "findings": findings, "features": self.features.to_dicts()}
