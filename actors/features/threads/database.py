"""What the indexes of threads and of documents both need of the agent's database."""

from typing import Any

from actors.agent.feature import instance_of
from actors.storage.format import PAGE_SIZE


def share_used(agent: Any) -> float:
    """Of `limits.sql_bytes`. In a full database even deleting fails, as it needs a few pages."""
    [pages], [free] = map(agent.sql, ("PRAGMA page_count", "PRAGMA freelist_count"))
    used: int = (pages["page_count"] - free["freelist_count"]) * PAGE_SIZE
    return used / instance_of(agent).limits.sql_bytes
