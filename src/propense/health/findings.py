"""What a health check gives."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from propense.core.errors import InputError

OK, NOTE, WARNING, STOP = LEVELS = "ok", "note", "warning", "stop"
_SHOWN_FEATURES = 8


@dataclass(frozen=True)
class Finding:
    """The result of one check. Unless it is ``ok``, it says what to do."""

    check: str
    level: str
    text: str
    advice: str = ""


@dataclass(frozen=True)
class Health:
    """The findings, worst first, and how well each feature parts the labels by itself."""

    findings: tuple[Finding, ...]
    features: pl.DataFrame

    @classmethod
    def of(cls, findings: list[Finding], features: pl.DataFrame) -> "Health":
        """Put both in order."""
        ordered = sorted(findings, key=lambda finding: -LEVELS.index(finding.level))
        return cls(tuple(ordered), features.sort("gini_decrease", descending=True, maintain_order=True))

    @property
    def alarms(self) -> tuple[Finding, ...]:
        """The warnings, and whatever stops training."""
        return tuple(finding for finding in self.findings if finding.level in (WARNING, STOP))

    @property
    def can_train(self) -> bool:
        """Whether the data can give a true model."""
        return all(finding.level != STOP for finding in self.findings)

    def enforce(self) -> "Health":
        """Itself, if training may go on."""
        if not self.can_train:
            raise InputError(" ".join(f"{own.text} {own.advice}" for own in self.findings if own.level == STOP))
        return self

    def table(self) -> pl.DataFrame:
        """The findings."""
        return pl.DataFrame(self.findings)

    def brief(self) -> str:
        """Only the alarms."""
        if not self.alarms:
            return "The health check raised no alarm."
        return "\n".join(["The health check warns:", *(f"  - {own.text} {own.advice}" for own in self.alarms)])

    def summary(self) -> str:
        """Every finding, and the strongest features."""
        lines = [
            textwrap.fill(
                f"{own.text} {own.advice}",
                118,
                initial_indent=f"{own.level:<8}{own.check:<12}",
                subsequent_indent=" " * 20,
            )
            for own in self.findings
        ]
        lines += ["", "The strongest features, each by one split:", "  Gini decrease  gain ratio"]
        for row in self.features.head(_SHOWN_FEATURES).iter_rows(named=True):
            lines.append(f"  {row['gini_decrease']:>13.4f}  {row['gain_ratio']:>10.3f}  {row['feature']}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        findings = list(map(asdict, self.findings))
        return {"can_train": self.can_train, "findings": findings, "features": self.features.to_dicts()}
