"""Takes a program to its end, or to where it can only wait for people.

Invariant: a call starts only once a dump that contains it is stored, and its outcome stays stored
until a dump that contains the outcome is. So whatever a crash loses has had no effect.
"""

import asyncio
from collections import Counter

from actors.errors import LimitExceeded, UserError
from actors.features.chat.recorder import current_recorder
from actors.features.chat.suspended_calls import Suspended
from actors.features.code_mode.calls import Calls
from actors.features.code_mode.functions import Functions
from actors.features.code_mode.interpreter import Ending, Interpreter
from actors.features.code_mode.store import Limits, Program, ProgramStore, check_size
from actors.features.printed import shortened
from actors.features.tool_results import ToolResult
from actors.features.tools import ToolContext


class Run:
    def __init__(
        self, code: str, functions: Functions, limits: Limits, context: ToolContext
    ) -> None:
        recorder = current_recorder.get()
        assert recorder and context.call_id
        self._recorder, self._call_id = recorder, context.call_id
        self._store = ProgramStore(recorder.chat, context.call_id)
        self._interpreter = Interpreter(code, functions, limits, recorder.chat.instance)
        self._calls = Calls(recorder, self._store, functions, context)
        self._program = Program()
        self._given: list[int] = []
        """The calls whose outcomes the program has, and its stored dump has not."""

    async def result(self) -> ToolResult:
        async with self._recorder.turn():
            self._program, self._calls.outcomes = self._store.load()
        try:
            ending = await self._until_end()
            await self._calls.wait(asyncio.ALL_COMPLETED)
        finally:
            await self._calls.cancel()
        files = []
        if self._program.calls_made:
            async with self._recorder.turn():
                self._calls.withdraw_questions()
                files = self._store.files()
        text = self._report(ending)
        if ending.failed:
            raise UserError(text)
        return ToolResult(text, files)

    async def _until_end(self) -> Ending:
        program, calls = self._program, self._calls
        while True:
            before = set(program.awaited)
            if (program.dump is None or calls.ended(program)) and (ending := await self._advance()):
                return ending
            has_new_calls = not before.issuperset(program.awaited)
            try:
                check_size(len(program.dump or b"") if has_new_calls else 0)
            except LimitExceeded as error:
                return Ending(str(error), failed=True)
            async with self._recorder.turn():
                if has_new_calls:
                    self._store.save(program, self._given)
                    self._given.clear()
                ready = await calls.prepare(program)
                is_stuck = not (ready or calls.running or calls.ended(program))
                if is_stuck and calls.asked:
                    self._recorder.chat.suspended.suspend(self._call_id)
            if is_stuck and calls.asked:
                raise Suspended
            if is_stuck:
                return Ending("The program waits for something that cannot happen.", failed=True)
            calls.start(ready)
            if not calls.ended(program):
                await calls.wait(asyncio.FIRST_COMPLETED)

    async def _advance(self) -> Ending | None:
        program, results = self._program, self._calls.ended(self._program)
        for number, outcome in results.items():
            name = program.calls.pop(number).function
            del self._calls.outcomes[number]
            if outcome.state == "returned":
                program.returned[name] = program.returned.get(name, 0) + 1
        self._given += results
        return await self._interpreter.advance(program, results)

    def _report(self, ending: Ending) -> str:
        """The model must know which effects there have been, before it writes another program."""
        program, outcomes = self._program, self._calls.outcomes
        left = [(call.function, outcomes.get(number)) for number, call in program.calls.items()]
        done = Counter(program.returned)
        done.update(name for name, outcome in left if outcome and outcome.state == "returned")
        unmade = Counter(name for name, outcome in left if outcome is None)
        lines = [shortened("\n".join(filter(None, [program.printed.rstrip("\n"), ending.text])))]
        if ending.failed and done:
            lines.append(f"[These calls succeeded, and are not undone: {_counted(done)}]")
        if unmade:
            why = "" if ending.failed else ", because the program did not await them"
            lines.append(f"[These calls were not made{why}: {_counted(unmade)}]")
        return "\n".join(filter(None, lines)) or "It printed nothing, and has no value."


def _counted(names: Counter[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in names.most_common(50))
