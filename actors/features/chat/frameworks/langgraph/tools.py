"""Keeps a graph's tools from running twice, and shows their calls in the reply."""

import asyncio
import copy
from collections import Counter
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from actors.errors import CallFailed
from actors.features.chat.frameworks.langgraph.checkpointer import Checkpointer
from actors.features.chat.frameworks.langgraph.interrupts import Questions
from actors.features.chat.frameworks.langgraph.threads import wait_for
from actors.features.chat.frameworks.run import NoResult, Run, as_json, call_chunk, shown
from actors.features.chat.generation.tool_runner import failure
from actors.features.chat.store.pending_calls import open_calls
from actors.features.chat.store.reply_steps import RETURNED
from actors.protocol.ui_messages import Chunk, tool_name

in_tool: ContextVar[bool] = ContextVar("in_tool", default=False)
_in_this_try: ContextVar[Counter[str]] = ContextVar("in_this_try")
"""How often the running try of a `ToolNode` has begun each call. A model may send one twice."""

_TASK = "langgraph_checkpoint_ns"


class Tools(BaseCallbackHandler):
    """A `ToolNode` is given stored results. Other calls are seen as callbacks, which can refuse."""

    raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True

    def __init__(self, run: Run, checkpointer: Checkpointer) -> None:
        self._run = run
        self._checkpointer = checkpointer
        self._running: dict[UUID, Chunk] = {}
        self._uses: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._tried: dict[tuple[str, int], tuple[asyncio.Task[Any], Chunk]] = {}
        self.interrupted: dict[str, str] = {}
        """The id of the call that raised each interrupt."""

    def guarded(self, graph: Any) -> Any:
        """A copy of the graph, and of its subgraphs, in which each `ToolNode` is durable."""
        nodes = dict(graph.nodes)
        for name, node in nodes.items():
            if isinstance(node.bound, ToolNode):
                nodes[name] = node.copy({"bound": self._durable(node.bound)})
            elif isinstance(node.bound, Pregel):
                inner = self.guarded(node.bound)
                nodes[name] = node.copy({"bound": inner, "subgraphs": [inner]})
        return graph.copy({"nodes": nodes})

    async def settle(self) -> None:
        """A `ToolNode` ends at its first interrupt, and leaves its other calls running."""
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._tasks.clear()

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _durable(self, node: ToolNode) -> Any:
        async def run_one(call: Any, input_type: Any, runtime: Any) -> Any:
            result: Any = None

            async def work() -> tuple[bytes, list[Chunk]]:
                nonlocal result
                token = in_tool.set(True)
                config = questions.config(runtime.config)
                var_child_runnable_config.set(config)  # For middleware. The task is this call's.
                try:
                    result = await node._arun_one(call, input_type, replace(runtime, config=config))
                finally:
                    in_tool.reset(token)
                return self._checkpointer.dump([result]), _shown(chunk["toolCallId"], result)

            task = runtime.config["metadata"].get(_TASK)
            chunk = await self._chunk_of_try(task, call)
            metadata = getattr(node.tools_by_name.get(call["name"]), "metadata", None) or {}
            questions = Questions(self._run, self._checkpointer, chunk["toolCallId"])
            await questions.load()
            try:
                stored = await self._run.call_once(
                    chunk, work, idempotent=bool(metadata.get("idempotent")), waits=(GraphBubbleUp,)
                )
            except NoResult as error:
                named = {"name": call["name"], "tool_call_id": call["id"]}
                return ToolMessage(str(error), status="error", **named)
            except GraphBubbleUp as error:
                await self._paused(chunk, error)
                if isinstance(error, GraphInterrupt):
                    raise await questions.ask(error) from None
                raise
            return result if stored is None else self._checkpointer.load(stored)[0]

        async def run_all(*args: Any, **options: Any) -> Any:
            _in_this_try.set(Counter())
            return await durable._afunc(*args, **options)

        durable: Any = copy.copy(node)
        durable.afunc, durable._arun_one = run_all, run_one
        return durable

    async def _chunk_of_try(self, task: object, call: Any) -> Chunk:
        """When a node is tried again, as by its `RetryPolicy`, only a call that raised is new."""
        about, own = (task, call["id"], call["name"], call["args"]), asyncio.current_task()
        assert own
        self._tasks.add(own)
        key, counts = self._run.id_for(*about), _in_this_try.get()
        counts[key] += 1
        place, chunk = (key, counts[key]), None
        if place in self._tried:
            earlier, chunk = self._tried[place]
            await asyncio.wait([earlier])
            error = None if earlier.cancelled() else earlier.exception()
            if error and not isinstance(error, GraphBubbleUp):
                chunk = None
        self._tried[place] = own, (chunk := chunk or await self._chunk(*about))
        return chunk

    async def _paused(self, call: Chunk, error: GraphBubbleUp) -> None:
        if isinstance(error, GraphInterrupt):
            self.interrupted |= {each.id: call["toolCallId"] for each in error.args[0]}
        else:  # A handoff to the parent graph.
            await self._run.recorder.store(*shown(call["toolCallId"], None))

    async def _chunk(self, task: object, call_id: object, name: str, input: object) -> Chunk:
        """A call that was approved before its node began keeps the part that asked."""
        run, key = self._run, self._run.id_for(task, call_id, name, input)
        self._uses[key] += 1
        id = run.id_for(key, self._uses[key])
        async with run.recorder.turn():
            if known := run.journal.get(f"part:{id}"):
                return call_chunk(known.decode(), name, input)
            for part in open_calls(run.recorder.message):
                asked = part["toolCallId"]
                is_same = (tool_name(part), part["input"]) == (name, as_json(input))
                if is_same and "approval" in part and run.journal.get(f"unused:{asked}"):
                    run.journal.put(f"unused:{asked}", None)
                    run.journal.put(f"part:{id}", asked.encode())
                    return call_chunk(asked, name, input)
        return call_chunk(id, name, input)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **about: Any) -> None:
        if not in_tool.get():
            wait_for(self._run.recorder, self._begin(serialized["name"], input_str, about))

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if call := self._running.pop(run_id, None):
            id = call["toolCallId"]
            wait_for(self._run.recorder, self._run.end(id, RETURNED, *_shown(id, output)))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        run, call = self._run, self._running.pop(run_id, None)
        if call and isinstance(error, GraphBubbleUp):
            wait_for(run.recorder, run.end(call["toolCallId"], None))
            wait_for(run.recorder, self._paused(call, error))
        elif call and isinstance(error, Exception):
            wait_for(run.recorder, run.fail(call, error))

    async def _begin(self, name: str, text: str, about: dict[str, Any]) -> None:
        metadata, input = about.get("metadata") or {}, about.get("inputs") or {"input": text}
        # Not by its input: the node may ask a model for that again, and get other words.
        call = await self._chunk(metadata.get(_TASK), None, name, None) | {"input": as_json(input)}
        idempotent = bool(metadata.get("idempotent"))
        if await self._run.begin(call, idempotent) and not idempotent:
            raise CallFailed(
                f"The node would run the tool {name} a second time. Call the tool from a ToolNode "
                "or a @task, whose results are stored."
            )
        self._running[about["run_id"]] = call


def _shown(id: str, result: Any) -> list[Chunk]:
    update = getattr(result, "update", None)  # A `Command` has its message in there.
    if isinstance(update, dict) and isinstance(messages := update.get("messages"), list):
        result = next((x for x in reversed(messages) if isinstance(x, ToolMessage)), None)
    if not isinstance(result, ToolMessage):
        return shown(id, result)
    return (
        [failure(id, str(result.text))] if result.status == "error" else shown(id, result.content)
    )
