"""A graph's interrupts, as approvals or as calls that wait for a client."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from actors.features.chat.frameworks.langgraph.checkpointer import Checkpointer
from actors.features.chat.frameworks.run import Run, as_json, call_chunk, shown
from actors.features.chat.store.pending_calls import decision_of
from actors.features.tools import Approval
from actors.protocol.ui_messages import Chunk, Part, tool_name

_NAME = "interrupt"
_OWN = "roost:"
_SCRATCHPAD, _SEND, _RESUME = "__pregel_scratchpad", "__pregel_send", "__resume__"


class Questions:
    """The interrupts of one call of a `ToolNode`.

    LangGraph gives a node's answers to its interrupts by position, and all the calls of a node
    share one count. One call could then get the approval of another, so each has its own count.
    """

    def __init__(self, run: Run, checkpointer: Checkpointer, call_id: str) -> None:
        self._run = run
        self._codec = checkpointer
        self._call_id = call_id
        self._name = f"questions:{call_id}"
        self._answers: list[Any] = []
        self._count = 0

    async def load(self) -> None:
        """Raises `GraphInterrupt` if the call's last question has no answer yet."""
        run = self._run
        async with run.recorder.turn():
            if not (stored := run.journal.get(self._name)):
                return
            self._answers, last = self._codec.load(stored)
            if last and (found := await _answers(run, [last], {}, ask=False)):
                self._answers, last = [*self._answers, found[last.id]], None
                run.journal.put(self._name, self._codec.dump([self._answers, None]))
        if last:
            raise GraphInterrupt([last])

    def config(self, shared: Any) -> Any:
        def count() -> int:
            self._count += 1
            return self._count - 1

        def send(writes: Sequence[tuple[str, Any]]) -> None:
            given[_SEND]([each for each in writes if each[0] != _RESUME])

        given = shared["configurable"]
        own = replace(
            given[_SCRATCHPAD],
            resume=list(self._answers),
            interrupt_counter=count,
            get_null_resume=lambda consume=False: None,
        )
        return shared | {"configurable": given | {_SCRATCHPAD: own, _SEND: send}}

    async def ask(self, error: GraphInterrupt) -> GraphInterrupt:
        """Return the error to pass on. A graph inside the tool has interrupts of its own."""
        if self._count <= len(self._answers):
            return error
        asked, id = error.args[0][0], f"{_OWN}{self._call_id}:{len(self._answers)}"
        last = Interrupt(asked.value, id, response_schema=asked.response_schema)
        async with self._run.recorder.turn():
            self._run.journal.put(self._name, self._codec.dump([self._answers, last]))
            await _answers(self._run, [last], {id: self._call_id}, ask=True)
        return GraphInterrupt([last])


async def answers(
    run: Run, interrupts: Sequence[Interrupt[Any]], raised_by: Mapping[str, str], ask: bool = True
) -> dict[str, Any]:
    """Ask about each interrupt that is new, and return the answers that have come, by id."""
    others = [each for each in interrupts if not each.id.startswith(_OWN)]
    return await _answers(run, others, raised_by, ask)


async def _answers(
    run: Run, interrupts: Sequence[Interrupt[Any]], raised_by: Mapping[str, str], ask: bool
) -> dict[str, Any]:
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
