"""Where the templates, the examples and the manual are."""

from pathlib import Path
from typing import Literal

Template = Literal["starter", "assistant", "support", "mcp-chat", "playground"]

_IN_WHEEL = Path(__file__).parents[1] / "web" / "resources"
RESOURCES = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2]
"""A wheel has its own copy of these files. An editable install reads them from the repository."""
