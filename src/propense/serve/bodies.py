"""What requests and answers hold. The OpenAPI description is made from these."""

import datetime as dt
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Row = dict[str, Any]
Top = Annotated[int | None, Field(ge=1, le=10_000, description="The most users, items a user, or candidates.")]


class ScoreRequest(BaseModel):
    """Impressions; or, for a model that reads histories, every event of one user or several."""

    model_config = ConfigDict(extra="forbid")
    rows: list[Row]
    as_of: Annotated[dt.date | None, Field(description="The scoring day. A model of users' returns requires it.")] = (
        None
    )
    top: Top = None


class RankRequest(BaseModel):
    """One user's columns, and those of each candidate."""

    model_config = ConfigDict(extra="forbid")
    user: Row
    candidates: list[Row] = Field(default_factory=list)
    rows: list[Row] = Field(default_factory=list, description="The user's history, for a model that lists items.")
    top: Top = None


class Answer(BaseModel):
    """The rows that ``propense score`` gives. A candidate that a match model cannot score has a null ``score``."""

    rows: list[Row]


class Refusal(BaseModel):
    """What to change."""

    detail: str
