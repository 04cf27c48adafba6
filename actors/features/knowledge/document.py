"""What an app and its clients see of the files that `Knowledge` reads."""

from typing import Literal

from pydantic import BaseModel

Status = Literal["waiting", "reading", "embedding", "ready", "failed", "skipped"]


class Document(BaseModel):
    path: str
    url: str
    media_type: str
    size: int
    status: Status
    """From `embedding` on, all of it can be found by words. Pictures and sounds are `skipped`."""
    progress: float
    """How far the reading or the embedding has come, from 0 to 1."""
    problem: str
    """Why it failed, or what was left out, in words for the user."""


class Passage(BaseModel):
    path: str
    url: str
    media_type: str
    place: str
    """Such as `page 3`, `slide 2`, `sheet Costs, rows 2 to 40` or a heading. It may be empty."""
    page: int | None
    number: int
    """Its position among the file's passages, from 1."""
    text: str
