"""Makes a program's calls, under the same rules as the model's own.

Invariant: a call that is not safe to repeat is stored as started before it runs, and then never
runs again. A method's result commits together with the method's changes.
"""

import asyncio
import hashlib
from dataclasses import replace
from typing import NamedTuple

import msgspec

from actors.features.chat.conversation import INTERRUPTED
from actors.features.chat.generation.tool_runner import encoded
from actors.features.chat.recorder import Recorder
from actors.features.chat.store.pending_calls import call_in, decision_of
from actors.features.chat.sub_agents.feature import SubAgents
from actors.features.chat.suspended_calls import Suspended, inner_call
from actors.features.code_mode.functions import Functions
from actors.features.code_mode.store import Call, Outcome, Program, ProgramStore
from actors.features.tool_calls import check_call, error_text, run_call
from actors.features.tool_results import to_result
from actors.features.tools import Json, Tool, ToolContext
from actors.observability import gen_ai, tracing
from actors.protocol.ui_messages import Part

MOST_AT_ONCE = 16
"""Of one program's calls that run, and of those that wait for people."""

_UNNEEDED = "The program ended before this call was made."


class Ready(NamedTuple):
    number: int
    tool: Tool
    arguments: Json
    context: ToolContext


class Calls:
    def __init__(
        self, recorder: Recorder, store: ProgramStore, functions: Functions, context: ToolContext
    ) -> None:
        self._recorder, self._chat = recorder, recorder.chat
        self._store, self._tools, self._context = store, functions.tools, context
        self.outcomes: dict[int, Outcome] = {}
        self.running: dict[int, asyncio.Task[None]] = {}
        self.asked: set[int] = set()
        """The calls that the program awaits, and that wait for a person or a sub-agent."""
        self._shown = {part.get("toolCallId") for part in recorder.message["parts"]}
        """Has the ids of the calls that are parts of the reply, as those that ask someone are."""
        self._one_method = asyncio.Lock()
        """So that a request to stop gets a turn between two methods."""

    def ended(self, program: Program) -> dict[int, Outcome]:
        """The outcomes that the program is waiting for."""
        known = ((number, self.outcomes.get(number)) for number in program.awaited)
        return {number: each for number, each in known if each and each.state != "started"}

    async def prepare(self, program: Program) -> list[Ready]:
        """In a turn. Fail each call that is not under way, or ask for it, or return it to start."""
        ready: list[Ready] = []
        ended, self.asked = self.ended(program), set()
        idle = [n for n in program.awaited if n not in ended and n not in self.running]
        shown = [n for n in idle if self._id(n) in self._shown]
        message = self._chat.history.with_call(self._id(shown[0])) if shown else {}
        parts = {number: call_in(message, self._id(number)) for number in shown}
        delegated = [n for n in program.awaited if n not in ended and self._suspends(program, n)]
        delegated.sort(key=lambda number: self._id(number) not in self._shown)
        # They take turns, where a model's own calls past the limit would fail.
        later = set(delegated[SubAgents.of(self._chat.agent).max_running :]).difference(shown)
        for number in dict.fromkeys([*shown, *(n for n in idle if n not in later)]):
            is_full = len(self.running) + len(ready) >= MOST_AT_ONCE
            if is_full or (len(self.asked) >= MOST_AT_ONCE and number not in parts):
                break
            call = program.calls[number]
            try:
                found = await self._prepare(number, call, parts.get(number))
            except Exception as error:
                found = self._failure(error, call.function)
            if isinstance(found, Outcome):
                self.outcomes[number] = self._record(number, found)
            elif found:
                ready.append(found)
            else:
                self.asked.add(number)
        return ready

    def start(self, ready: list[Ready]) -> None:
        for call in ready:
            self.running[call.number] = asyncio.create_task(self._run(call))

    async def wait(self, until: str) -> None:
        if self.running:
            await asyncio.wait(self.running.values(), return_when=until)
        for number in [number for number, task in self.running.items() if task.done()]:
            self.running.pop(number).result()

    async def cancel(self) -> None:
        for task in self.running.values():
            task.cancel()
        await asyncio.gather(*self.running.values(), return_exceptions=True)

    def withdraw_questions(self) -> None:
        """In a turn, once the program has ended."""
        assert self._context.call_id
        self._chat.suspended.withdraw(
            self._recorder.request.reply_id, self._context.call_id, _UNNEEDED
        )

    async def _prepare(self, number: int, call: Call, part: Part | None) -> Ready | Outcome | None:
        """None means that it waits for an answer."""
        if part and part["toolCallId"] in self._chat.pending.all():
            return None
        if part and (answer := _answer_in(part)):
            return answer
        decision = decision_of(part) if part else None
        if decision and not decision.approved:
            return _denial(decision.reason)
        given = msgspec.json.decode(call.arguments)
        tool, arguments = check_call(self._tools, call.function, given)
        if number in self.outcomes and not tool.idempotent:
            return Outcome("failed", INTERRUPTED.encode())
        # With `invoke`, passing the turn deadline fails just the call.
        approval = None if part else await self._chat.turn.invoke(tool.approval_for, arguments)
        outer, id = self._context.call_id, self._id(number)
        assert outer
        if approval or tool.run is None:
            self._chat.suspended.ask(outer, id, tool.name, given, approval)
            self._shown.add(id)
            return None
        if tool.suspends and not part:
            shown = [inner_call(outer, id, tool.name, given)]
            self._chat.suspended.amend(self._recorder.request.reply_id, shown)
            self._shown.add(id)
        key = hashlib.sha256(f"{self._context.idempotency_key}:{number}".encode()).hexdigest()[:32]
        context = replace(self._context, idempotency_key=key, decision=decision, call_id=id)
        return Ready(number, tool, arguments, context)

    async def _run(self, call: Ready) -> None:
        turn = self._recorder.turn
        try:
            if call.tool.in_turn:
                async with self._one_method, turn():
                    self._mark_started(call)
                    await self._chat.agent.commit()
                    outcome = self._record_result(call.number, await self._result(call))
            else:
                if not call.tool.idempotent:
                    async with turn():
                        self._mark_started(call)
                await self._chat.instance.buffer.stored()
                result = await self._result(call)
                async with turn():
                    outcome = self._record_result(call.number, result)
        except Suspended:
            return
        except Exception as error:
            async with turn():
                outcome = self._record(call.number, self._failure(error, call.tool.name))
        self.outcomes[call.number] = outcome

    async def _result(self, call: Ready) -> object:
        tool, agent = call.tool, self._chat.instance.id
        with tracing.inside(gen_ai.begin_tool(tool.name, self._id(call.number), agent)):
            return await run_call(tool, call.arguments, call.context, thread=not tool.in_turn)

    def _mark_started(self, call: Ready) -> None:
        if not call.tool.idempotent:
            self._store.put(call.number, Outcome("started"))

    def _record_result(self, number: int, value: object) -> Outcome:
        result = to_result(value)
        outcome = Outcome("returned", encoded(result))
        if result.files:
            self._store.add_files(result.files)
        return self._record(number, outcome)

    def _record(self, number: int, outcome: Outcome) -> Outcome:
        self._store.put(number, outcome)
        if outcome.value != INTERRUPTED.encode():
            self._recorder.update_request(crashes=0)
        if (id := self._id(number)) in self._shown:
            self._chat.suspended.settle(id, _fields_for(outcome))
        return outcome

    def _failure(self, error: Exception, name: str) -> Outcome:
        return Outcome("failed", error_text(error, name, self._chat.instance).encode())

    def _suspends(self, program: Program, number: int) -> bool:
        tool = self._tools.get(program.calls[number].function)
        return tool is not None and tool.suspends

    def _id(self, number: int) -> str:
        return f"{self._context.call_id}.{number}"


def _answer_in(part: Part) -> Outcome | None:
    match part["state"]:
        case "output-available":
            return Outcome("returned", msgspec.json.encode(part.get("output")))
        case "output-error":
            return Outcome("failed", part["errorText"].encode())
        case "output-denied":
            return _denial(part["approval"].get("reason", ""))
    return None


def _denial(reason: str) -> Outcome:
    return Outcome("denied", f"The call was denied, and did not run. {reason}".strip().encode())


def _fields_for(outcome: Outcome) -> Json:
    if outcome.state == "returned":
        return {"state": "output-available", "output": msgspec.json.decode(outcome.value)}
    if outcome.state == "denied":
        return {"state": "output-denied"}
    return {"state": "output-error", "errorText": outcome.value.decode()}
