"""Writes what a graph's models say into the reply, whichever models they are."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM

from actors.features.chat.frameworks.langgraph.tools import in_tool
from actors.features.chat.frameworks.run import Run


class Words(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = True

    def __init__(self, run: Run) -> None:
        self._run = run
        self._recorder = run.recorder
        self._streamed: dict[UUID, bool] = {}
        """The answers under way that the user may see, and whether each has streamed any text."""
        self._held: dict[UUID, str] = {}
        self._usage = dict(run.recorder.message.get("metadata", {}).get("usage", {}))

    def on_chat_model_start(self, *_: Any, run_id: UUID, **about: Any) -> None:
        is_data = (about.get("options") or {}).get("ls_structured_output_format")
        if in_tool.get() or is_data or TAG_NOSTREAM in (about.get("tags") or ()):
            return
        self._run.check_step()
        self._streamed[run_id] = False
        self._recorder.add({"type": "start-step"})

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        # Answers that are written at the same time would mix, so all but one come at their end.
        if chunk and chunk.text and next(iter(self._streamed), None) == run_id:
            self._streamed[run_id] = True
            self._recorder.write("text", self._held.pop(run_id, "") + chunk.text)
        elif chunk and run_id in self._streamed:
            self._held[run_id] = self._held.get(run_id, "") + chunk.text

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id not in self._streamed:
            return
        answer: Any = response.generations[0][0]
        self._held.pop(run_id, None)
        if not self._streamed.pop(run_id):
            self._recorder.write("text", str(answer.text))
        self._recorder.add({"type": "finish-step"})
        used = answer.message.usage_metadata or {}
        for name in ("input", "output", "total"):
            key = f"{name}Tokens"
            self._usage[key] = self._usage.get(key, 0) + used.get(f"{name}_tokens", 0)
        metadata = {"usage": dict(self._usage)}
        self._recorder.add({"type": "message-metadata", "messageMetadata": metadata})

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._streamed.pop(run_id, None)
