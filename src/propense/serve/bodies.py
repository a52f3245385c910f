"""What requests and answers hold. The OpenAPI description is made from these."""

import datetime as dt
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Row = dict[str, Any]
Top = Annotated[int | None, Field(ge=1, le=10_000, description="The most users, items a user, or candidates.")]


class ScoreRequest(BaseModel):
    """Impressions; or, for an activity or a match model, every event of one user or several."""

    model_config = ConfigDict(extra="forbid")
    rows: list[Row]
    as_of: Annotated[dt.date | None, Field(description="The scoring day. An activity model requires it.")] = None
    top: Top = None


class RankRequest(BaseModel):
    """One user's columns, and those of each candidate."""

    model_config = ConfigDict(extra="forbid")
    user: Row
    candidates: list[Row] = Field(default_factory=list)
    rows: list[Row] = Field(default_factory=list, description="For a match model, the user's history.")
    top: Top = None


class Answer(BaseModel):
    """The rows that ``propense score`` gives."""

    rows: list[Row]


class Refusal(BaseModel):
    """What to change."""

    detail: str
