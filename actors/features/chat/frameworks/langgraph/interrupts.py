"""A graph's interrupts, as approvals or as calls that wait for a client."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from langgraph.types import Interrupt

from actors.features.chat.frameworks.run import Run, as_json, call_chunk, shown
from actors.features.chat.store.pending_calls import decision_of
from actors.features.tools import Approval
from actors.protocol.ui_messages import Chunk, Part, tool_name

_NAME = "interrupt"


async def answers(
    run: Run, interrupts: Sequence[Interrupt[Any]], raised_by: Mapping[str, str], ask: bool = True
) -> dict[str, Any]:
    """Ask about each interrupt that is new, and return the answers that have come, by id."""
    found = {}
    for each in interrupts:
        async with run.recorder.turn():
            name = f"{run.name}:interrupt:{each.id}"
            if (stored := run.journal.get(name)) is None:
                if ask:
                    run.journal.put(
                        name, msgspec.json.encode(_ask(run, each, raised_by.get(each.id)))
                    )
                continue
            ids = msgspec.json.decode(stored)
            if any(id in run.chat.pending.all() for id in ids):
                continue
            parts = [run.part(id) or {} for id in ids]
            found[each.id] = _answer(each, parts)
            if tool_name(parts[0]) == _NAME and parts[0]["state"] == "approval-responded":
                run.recorder.record(*shown(ids[0], "Approved."))
    return found


def _ask(run: Run, interrupt: Interrupt[Any], call_id: str | None) -> list[str]:
    """Return the ids of the calls that wait."""
    value, pending, request = interrupt.value, run.chat.pending, run.recorder.request
    chunks: list[Chunk]
    if actions := _actions(interrupt):
        ids = [run.id_for(interrupt.id, number) for number in range(len(actions))]
        calls = [call_chunk(id, x["name"], x["args"]) for id, x in zip(ids, actions, strict=True)]
        chunks = list(calls)
        for id in ids:
            run.journal.put(f"unused:{id}", b"1")
    elif call_id and (part := run.part(call_id)):
        calls = [call_chunk(call_id, tool_name(part), part["input"])]
        question = {"toolCallId": call_id, "value": as_json(value)}
        chunks = [{"type": "data-interrupt", "data": question}, *calls]
    else:
        calls = [call_chunk(run.id_for(interrupt.id), _NAME, {"value": value})]
        chunks = list(calls)
    for call in calls:
        if _wants_a_value(interrupt):
            pending.await_client(call["toolCallId"], request)
        else:
            approval = pending.ask_approval(call, request, Approval())
            chunks.append(approval)
    run.recorder.record(*chunks)
    return [call["toolCallId"] for call in calls]


def _answer(interrupt: Interrupt[Any], parts: list[Part]) -> Any:
    if _wants_a_value(interrupt):
        return parts[0].get("output")
    decisions = list(map(decision_of, parts))
    if not _actions(interrupt):
        return bool(decisions[0] and decisions[0].approved)
    return {
        "decisions": [
            {"type": "approve"}
            if each and each.approved
            else {"type": "reject", **({"message": each.reason} if each and each.reason else {})}
            for each in decisions
        ]
    }


def _actions(interrupt: Interrupt[Any]) -> Any:
    """The calls that LangChain's `HumanInTheLoopMiddleware` asks about, if this is from there."""
    value = interrupt.value
    return isinstance(value, dict) and "review_configs" in value and value.get("action_requests")


def _wants_a_value(interrupt: Interrupt[Any]) -> bool:
    schema = interrupt.response_schema
    return isinstance(schema, dict) and schema.get("type") != "boolean" and not _actions(interrupt)
