"""The words for a positive row. They speak of clicks only if the label is named like one, or has no name of its own."""

import re
from dataclasses import dataclass

_CLICK_NAME = re.compile(r"(click(s|ed|through)?|clk)(?![a-z])|点击|^(label|标签)$")


@dataclass(frozen=True)
class LabelWords:
    """Each phrase that depends on the label. The defaults are those for clicks."""

    outcome: str = "clicked"
    """As in "were clicked"."""
    are_positive: str = "are clicks"
    """As in "12% are clicks"."""
    event: str = "a click"
    """As in "the chance of a click"."""
    positive: str = "click"
    """As in "240 clicks"."""
    rate: str = "click rate"
    positive_row: str = "a clicked row"
    negative_row: str = "one that was not"
    title: str = "What will be clicked"

    @classmethod
    def of(cls, label: str) -> "LabelWords":
        """Return the words for the label column of a given name."""
        name = label.strip()
        if _CLICK_NAME.search(name.casefold()):
            return cls()
        return cls(
            outcome=f"marked {name}",
            are_positive=f"have {name}",
            event=name,
            positive=f"{name} case",
            rate=f"rate of {name}",
            positive_row=f"a row with {name}",
            negative_row="one without",
            title=f"Which rows will have {name}",
        )
