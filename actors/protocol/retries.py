"""Which reply of a chat may be retried. The server and its clients follow the same rule."""

from collections.abc import Iterable

from actors.protocol.ui_messages import UIMessage

TRIGGER = "retry-message"
"""The `trigger` of a chat request whose last message is the reply to retry."""
RETRIED_BY = "retriedBy"
"""The key in a reply's metadata of the id of the reply that went on from it."""


def is_unfinished(message: UIMessage) -> bool:
    """Whether this is a reply that failed or was stopped, or whose last step said nothing."""
    status = message.get("metadata", {}).get("status") if message["role"] == "assistant" else None
    if status != "completed":
        return status in ("failed", "stopped")
    for part in reversed(message["parts"]):
        if part["type"] == "step-start":
            break
        if part["type"] != "reasoning" and (part["type"] != "text" or part["text"].strip()):
            return False
    return True


def never_began(reply: UIMessage | None) -> bool:
    """Whether this message only marks a reply that failed or was stopped before its first chunk."""
    return reply is not None and not reply["parts"] and is_unfinished(reply)


def reply_to_retry(newest_first: Iterable[UIMessage]) -> UIMessage | None:
    """The newest unfinished reply that has not been retried, unless a user has written since."""
    for message in newest_first:
        if message["role"] == "user":
            break
        if is_unfinished(message) and RETRIED_BY not in message["metadata"]:
            return message
    return None
