"""Runs a graph, from the start or from its last checkpoint.

Each reply is a thread of its own, which begins with the chat's history and with the rest of the
state that the reply before it left. So edits, other versions and clearing work as in any chat.
"""

from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.pregel import Pregel
from langgraph.types import Command
from openai import APIError, APIStatusError

from actors.errors import InvalidInput, ModelFailed
from actors.features.ai.client import kept_private, refusal
from actors.features.ai.openai_client import BASE_URL
from actors.features.chat.frameworks.langgraph import interrupts
from actors.features.chat.frameworks.langgraph.checkpointer import Checkpointer
from actors.features.chat.frameworks.langgraph.tools import Tools
from actors.features.chat.frameworks.langgraph.words import Words
from actors.features.chat.frameworks.run import NoFurtherStep, Run, as_json, original
from actors.protocol.ui_messages import text_of

_MESSAGES = "messages"
_OUTPUT = "structured_response"


async def generate(run: Run, graph: Any, context: Any) -> Any:
    if not isinstance(graph, Pregel):
        raise InvalidInput("A graph must be compiled. Pass generate() the result of compile().")
    if _MESSAGES not in graph.channels:
        raise InvalidInput('The graph\'s state must have the key "messages".')
    try:
        return await _GraphRun(run, graph).to_end(context)
    except Exception as error:
        if isinstance(cause := original(error), NoFurtherStep):
            return None
        if isinstance(cause, APIError) and str(cause.request.url).startswith(BASE_URL):
            if isinstance(cause, APIStatusError):
                raise refusal(cause.status_code, cause.response.content) from None
            raise kept_private(ModelFailed(cause.message)) from None
        raise cause from cause.__cause__


class _GraphRun:
    def __init__(self, run: Run, graph: Any) -> None:
        self._run = run
        self._checkpointer = Checkpointer(run.journal)
        self._tools = Tools(run, self._checkpointer)
        self._graph = self._tools.guarded(graph).copy({"checkpointer": self._checkpointer})
        self._config: Any = {"configurable": {"thread_id": run.id_for(), "checkpoint_ns": ""}}

    async def to_end(self, context: Any) -> Any:
        run, input = self._run, None
        last = await self._checkpointer.aget_tuple(self._config)
        if last is None or last.metadata.get("source") == "update":
            if last is None:
                await self._carry_state_over()
            input = {_MESSAGES: convert_to_messages(await run.history())}
        else:
            state = await self._graph.aget_state(self._config)
            if answers := await interrupts.answers(run, state.interrupts, {}, ask=False):
                input = Command(resume=answers)  # type: ignore[assignment]
        while True:
            await self._stream(input, context)
            state = await self._graph.aget_state(self._config)
            if not state.interrupts and not state.next:
                break
            answers = await interrupts.answers(run, state.interrupts, self._tools.interrupted)
            if not state.interrupts:
                raise InvalidInput("A reply cannot wait at a breakpoint. Call interrupt() instead.")
            if not answers:
                return None
            input = Command(resume=answers)  # type: ignore[assignment]
        await self._finish(state.values)
        return state.values

    async def _stream(self, input: Any, context: Any) -> None:
        config = self._config | {"callbacks": [Words(self._run), self._tools]}
        # Asking for messages makes every model stream. Their words arrive as callbacks, in order.
        events = self._graph.astream(
            input, config, context=context, stream_mode=["messages", "custom"], durability="sync"
        )
        try:
            async with aclosing(events):
                async for mode, value in events:
                    if mode == "custom":
                        data = {"type": "data-custom", "data": as_json(value), "transient": True}
                        self._run.recorder.add(data)
            await self._tools.settle()
        finally:
            self._tools.cancel()

    async def _carry_state_over(self) -> None:
        chat = self._run.chat
        async with self._run.recorder.turn():
            states = chat.steps.states()
            places = {id: chat.history.position_of(id) for id in states}
            shown = {place: id for id, place in places.items() if place is not None}
            data = chat.steps.state(states[shown[max(shown)]]) if shown else None
        if data:
            checkpoint = empty_checkpoint()
            (values,) = self._checkpointer.load(data)
            checkpoint["channel_values"] = values
            checkpoint["channel_versions"] = dict.fromkeys(values, 1)
            await self._checkpointer.aput(
                self._config, checkpoint, {"source": "update", "step": -2, "parents": {}}, {}
            )

    async def _finish(self, values: dict[str, Any]) -> None:
        run, recorder = self._run, self._run.recorder
        last = values[_MESSAGES][-1] if values.get(_MESSAGES) else None
        # A node may answer with no model.
        if isinstance(last, AIMessage) and last.text not in text_of(recorder.message):
            recorder.add({"type": "start-step"})
            recorder.write("text", str(last.text))
            recorder.add({"type": "finish-step"})
        if (output := values.get(_OUTPUT)) is not None:
            recorder.add({"type": "data-output", "id": run.name, "data": as_json(output)})
        if rest := {key: x for key, x in values.items() if key not in (_MESSAGES, _OUTPUT)}:
            async with recorder.turn():
                run.chat.steps.keep_state(
                    recorder.request.reply_id, self._checkpointer.dump([rest])
                )
