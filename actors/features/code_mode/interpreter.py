"""Runs a program from one wait to the next, in one of Monty's worker processes.

It starts from the dump each time, so a program that waits holds no process, and going on after a
crash is no special case. Nothing here has an effect: a call is only noted, for the caller to make.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic_monty as monty

from actors.agent.instance import Instance
from actors.errors import InvalidInput, LimitExceeded, Unavailable
from actors.features.code_mode.functions import Functions
from actors.features.code_mode.store import Call, Limits, Outcome, Program, check_size
from actors.features.code_mode.values import json_of, text_of
from actors.features.printed import MOST_PRINTED, shortened
from actors.features.slots import Slots

_WORKERS = 16
_GRACE_SECONDS = 2
_slots = Slots("Code mode", in_all=_WORKERS, for_each=2)
_pools: list[monty.AsyncMonty] = []


@dataclass(frozen=True)
class Ending:
    text: str
    failed: bool = False


class Interpreter:
    def __init__(self, code: str, functions: Functions, limits: Limits, agent: Instance) -> None:
        self._code, self._functions, self._limits = code, functions, limits
        self._for = agent.id, agent.user_id

    async def advance(self, program: Program, results: Mapping[int, Outcome]) -> Ending | None:
        """Give the program these results, and change it to how it is at its next wait or end."""
        printed, seconds = _Printed(), self._limits.seconds
        too_slow = f"The program was ended, because it computed for {seconds:g} seconds."
        if (left := seconds - program.seconds) <= 0:
            return Ending(too_slow, failed=True)
        try:
            async with _slots.one_for(*self._for), await self._session() as session:
                began = time.monotonic()
                async with asyncio.timeout(left + _GRACE_SECONDS) as printed.deadline:
                    ending = await self._run(session, program, results, printed)
                program.seconds += time.monotonic() - began
                return ending
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            return Ending(error.display(), failed=True)
        except (monty.MontyError, LimitExceeded, Unavailable) as error:
            return Ending(f"The program was ended: {error}", failed=True)
        except TimeoutError:
            too_long = (
                f"The program was ended, because it printed more than {MOST_PRINTED:,} bytes."
            )
            return Ending(too_long if printed.size > MOST_PRINTED else too_slow, failed=True)
        finally:
            program.printed = shortened(program.printed + printed.text)

    async def _session(self) -> Any:
        if not _pools:  # It lasts as long as the process, and its workers end with their pipes.
            pool = monty.AsyncMonty(min_processes=0, max_processes=2 * _WORKERS)
            _pools.append(await pool.__aenter__())
        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": self._limits.seconds,
            "max_memory": self._limits.memory_bytes,
            "max_suspensions": 1000 + 3 * self._limits.calls,
        }
        return _pools[0].checkout(limits=limits, os_policy={"sleep": "call_host"})

    async def _run(
        self,
        session: monty.AsyncMontySession,
        program: Program,
        results: Mapping[int, Outcome],
        printed: "_Printed",
    ) -> Ending | None:
        pause: Any
        if program.dump is None:
            pause = await session.feed_start(self._code, print_callback=printed)
        else:
            pause = await session.load_snapshot(program.dump, print_callback=printed)
            pause = await pause.resume({n: _given(each) for n, each in results.items()})
        size = sum(len(call.arguments) for call in program.calls.values())
        while not isinstance(pause, monty.AsyncFutureSnapshot):
            if isinstance(pause, monty.MontyComplete):
                value = pause.output
                return Ending("" if value is None else text_of(value))
            if isinstance(pause, monty.AsyncNameLookupSnapshot):
                known = pause.variable_name in self._functions.tools
                found = {"value": _function(pause.variable_name)} if known else {}
                pause = await pause.resume(**found)
            elif pause.is_os_function:
                pause = await pause.resume_not_handled()
            else:
                answer = self._note_call(program, pause)
                if call := program.calls.get(pause.call_id):
                    check_size(size := size + len(call.arguments))
                pause = await pause.resume(answer)
        program.dump, program.awaited = await session.dump(), sorted(pause.pending_call_ids)
        return None

    def _note_call(self, program: Program, pause: monty.AsyncFunctionSnapshot) -> Any:
        if (name := pause.function_name) not in self._functions.tools:
            return {"exception": NameError(f"name {name!r} is not defined")}
        if program.calls_made >= self._limits.calls:
            raise LimitExceeded(f"it may make {self._limits.calls:,} calls.")
        program.calls_made += 1
        try:
            arguments = self._functions.arguments(name, pause.args, pause.kwargs)
            program.calls[pause.call_id] = Call(
                name, json_of(arguments, f"The arguments of {name}")
            )
        except (TypeError, InvalidInput, LimitExceeded) as error:
            return {"exception": TypeError(str(error))}
        return {"future": ...}


class _Printed:
    """Monty's own collector would let a program that prints for ever use all of its time."""

    def __init__(self) -> None:
        self.text, self.size = "", 0
        self.deadline: asyncio.Timeout
        self._loop = asyncio.get_running_loop()

    def __call__(self, stream: str, text: str) -> None:
        """It runs in one of Monty's threads."""
        if self.size <= MOST_PRINTED:
            self.text, self.size = shortened(self.text + text), self.size + len(text)
            if self.size > MOST_PRINTED:
                self._loop.call_soon_threadsafe(self._end)

    def _end(self) -> None:
        with suppress(RuntimeError):  # The program has already paused or ended.
            self.deadline.reschedule(0)


def _given(outcome: Outcome) -> Any:
    if outcome.state == "returned":
        return {"return_value": msgspec.json.decode(outcome.value)}
    kind = PermissionError if outcome.state == "denied" else RuntimeError
    return {"exception": kind(outcome.value.decode())}


def _function(name: str) -> Callable[[], None]:
    """Monty keeps only the name of a function that it is given, and pauses when that is called."""

    def function() -> None: ...

    function.__name__ = name
    return function
