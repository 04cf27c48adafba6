"""The chunks that turn what a reader has of a reply into what is stored."""

from collections.abc import Iterable, Iterator

from actors.features.chat.store.request_queue import new_id
from actors.protocol.ui_messages import Chunk, Part, UIMessage, is_tool, tool_name

RESET = "reset-step"

_STEP = "step-start"
_TEXTS = ("text", "reasoning")


def chunks_between(shown: UIMessage, stored: UIMessage) -> Iterator[Chunk]:
    """If a crash has lost what the reader's last step showed, that step is taken back first."""
    have, want = shown["parts"], stored["parts"]
    if not _is_start_of(have, want):
        yield {"type": RESET}
        steps = [at for at, part in enumerate(have) if part["type"] == _STEP]
        have = have[: steps[-1] + 1] if steps else []
    known = _content(have)
    at, is_in_new_step = 0, bool(have) and have[-1]["type"] == _STEP
    for part in want:
        if part["type"] == _STEP:
            if at >= len(known) and not is_in_new_step:
                yield {"type": "start-step"}
            continue
        old = known[at] if at < len(known) and _continues(known[at], part) else None
        yield from _changes(old, part)
        is_in_new_step &= at < len(known)
        at += 1


def missed_deltas(
    shown: UIMessage, open_texts: Iterable[tuple[str, str]], stored: UIMessage
) -> Iterator[Chunk]:
    """The rest of each open text, for a reader that is only behind. Each has a kind and an id."""
    have, want = _content(shown["parts"]), _content(stored["parts"])
    places = [at for at, part in enumerate(have) if part.get("state") == "streaming"]
    for (kind, id), at in zip([*open_texts][::-1], places[::-1], strict=False):
        if at < len(want) and have[at]["type"] == want[at]["type"] == kind:
            start, whole = have[at]["text"], want[at]["text"]
            if whole != start and whole.startswith(start):
                yield {"type": f"{kind}-delta", "id": id, "delta": whole[len(start) :]}


def _content(parts: list[Part]) -> list[Part]:
    return [part for part in parts if part["type"] != _STEP]


def _is_start_of(have: list[Part], want: list[Part]) -> bool:
    have, want = _content(have), _content(want)
    return len(have) <= len(want) and all(map(_continues, have, want))


def _continues(old: Part, new: Part) -> bool:
    if old["type"] != new["type"]:
        return False
    if old["type"] in _TEXTS:
        return bool(old["text"] == new["text"])
    return old.get("toolCallId") == new.get("toolCallId")


def _changes(old: Part | None, new: Part) -> Iterator[Chunk]:
    kind = new["type"]
    if is_tool(new):
        yield from _call_changes(old or {"state": "input-streaming"}, new)
    elif old is None and kind in _TEXTS:
        id = new_id()[:8]
        yield {"type": f"{kind}-start", "id": id}
        yield {"type": f"{kind}-delta", "id": id, "delta": new["text"]}
        yield {"type": f"{kind}-end", "id": id}
    elif old is None or (kind.startswith("data-") and "id" in new and old != new):
        yield dict(new)


def _call_changes(old: Part, new: Part) -> Iterator[Chunk]:
    call, state = {"toolCallId": new["toolCallId"]}, new["state"]
    if old.get("state") == "input-streaming":
        about: Chunk = {
            key: new[key] for key in ("title", "providerExecuted", "toolMetadata") if key in new
        }
        about |= {"toolName": tool_name(new), "input": new.get("input", {})}
        about |= {"dynamic": True} if new["type"] == "dynamic-tool" else {}
        yield {"type": "tool-input-available", **call, **about}
    asked, approval = old.get("approval", {}), new.get("approval", {})
    if approval and approval["id"] != asked.get("id"):
        by = {"approvalDescriptor": approval["descriptor"]} if "descriptor" in approval else {}
        yield {"type": "tool-approval-request", **call, "approvalId": approval["id"], **by}
    if "approved" in approval and approval["approved"] != asked.get("approved"):
        decision = {key: approval[key] for key in ("approved", "reason") if key in approval}
        yield {"type": "tool-approval-response", "approvalId": approval["id"], **decision}
    result: Chunk = {key: new[key] for key in ("output", "errorText", "preliminary") if key in new}
    is_known = old.get("state") == state and all(old.get(key) == new[key] for key in result)
    if state.startswith("output-") and not is_known:
        yield {"type": f"tool-{state}", **call, **result}
