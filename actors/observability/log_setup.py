"""Sends the log of an ingress or a host to its standard error and to the app's log store.

Each line that the app prints is logged too. Secrets are masked first.
"""

import contextlib
import io
import logging
import sys
import time
from collections.abc import Callable
from typing import ClassVar, TextIO

from actors.observability.log_store import LogWriter, StoredLogEntry
from actors.observability.masking import mask
from actors.observability.terminal import printable
from actors.observability.trace_setup import flush_traces
from actors.observability.tracing import trace_of
from actors.storage.redis.store import RedisStore

PRINT = "print"

_LONGEST_UNENDED_LINE = 64 * 1024


class _LogHandler(logging.Handler):
    current: ClassVar["_LogHandler | None"] = None

    def __init__(self, output: TextIO, running_agent: Callable[[], str | None]) -> None:
        super().__init__()
        self.writer: LogWriter | None = None
        self.running_agent = running_agent
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        try:
            agent = getattr(record, "agent", None)
            agent = agent if isinstance(agent, str) else self.running_agent()
            error_id = getattr(record, "error_id", None) if record.name == "actors" else None
            when, level, text = record.created, record.levelno, self.format(record)
            if record.name == "actors":  # The line begins with the agent anyway.
                text = text.removeprefix(f"{agent}: ")
            trace = trace_of(record.exc_info[1] if record.exc_info else None)
            self.add(StoredLogEntry(when, level, record.name, agent, text, error_id, trace))
        except Exception:
            self.handleError(record)

    def add(self, entry: StoredLogEntry) -> None:
        entry.text = mask(entry.text)
        level = "" if entry.source == PRINT else logging.getLevelName(entry.level)
        words = (time.strftime("%H:%M:%S", time.localtime(entry.time)), level, entry.agent)
        line = printable(f"{' '.join(filter(None, words))}: {entry.text}")
        self._output.write(line.replace("\n", "\n  ") + "\n")
        self._output.flush()
        if self.writer:
            self.writer.add(entry)


class _Printed(io.TextIOWrapper):
    """Replaces standard output. Bytes written to its buffer or descriptor bypass the log."""

    def __init__(self, log: _LogHandler) -> None:
        raw = io.FileIO(1, "w", closefd=False)
        super().__init__(raw, "utf-8", "backslashreplace", write_through=True)
        self._log = log
        self._unended: dict[str | None, str] = {}

    def write(self, text: str) -> int:
        agent = self._log.running_agent()
        # The lines of one write stay together, so that a secret that spans lines is still masked.
        lines, newline, rest = (self._unended.pop(agent, "") + text).rpartition("\n")
        if newline:
            self._add(agent, lines)
        if len(rest) > _LONGEST_UNENDED_LINE:
            self._add(agent, rest)
        elif rest:
            self._unended[agent] = rest
        return len(text)

    def end_lines(self) -> None:
        while self._unended:
            self._add(*self._unended.popitem())

    def _add(self, agent: str | None, text: str) -> None:
        with self._log.lock or contextlib.nullcontext():
            self._log.add(StoredLogEntry(time.time(), logging.INFO, PRINT, agent, text))


def set_up_logging(running_agent: Callable[[], str | None] = lambda: None) -> None:
    """Capture this process's log and prints. `running_agent` says whose code is running now."""
    output = open(2, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    log = _LogHandler.current = _LogHandler(output, running_agent)
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[log], force=True)
    for chatty in ("httpx2", "httpx", "uvicorn", "websockets"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # The MCP client logs session ids, and a traceback for each bad event that a server sends.
    logging.getLogger("mcp.client").setLevel(logging.CRITICAL)
    sys.stdout = sys.stderr = _Printed(log)


def keep_log_in(store: RedisStore) -> None:
    if _LogHandler.current:
        _LogHandler.current.writer = LogWriter(store)


def flush_log() -> None:
    """Send the last entries and spans. Call this before the process ends. It blocks."""
    flush_traces()
    if isinstance(sys.stdout, _Printed):
        sys.stdout.end_lines()
    if _LogHandler.current and _LogHandler.current.writer:
        _LogHandler.current.writer.flush()
