"""The loop of `roost chat`: show the chat until no reply is running, read a line, act on it."""

import asyncio
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future

from prompt_toolkit import PromptSession

from actors.cli.chat.view import JsonView, TextView
from actors.cli.output import note
from actors.client import Chat, Reply, SocketClosed, ToolCall
from actors.errors import RoostError
from actors.observability.terminal import printable
from actors.protocol.retries import reply_to_retry

_FRAME_SECONDS = 0.04
_DECISIONS = ("y", "yes", "n", "no")
_HELP = "Ctrl-C stops a reply, /retry asks again, /clear deletes the history, Ctrl-D leaves."


class ChatLoop:
    def __init__(self, chat: Chat, message: str | None, history: int, as_json: bool) -> None:
        self._chat = chat
        self._message = message
        self._history = history if message is None else 0
        self._view = JsonView() if as_json else TextView(show_user=message is None)
        self._keyboard: PromptSession[str] | None = None
        if sys.stdin.isatty() and sys.stdout.isatty():
            self._keyboard = PromptSession(erase_when_done=True, interrupt_exception=EOFError)
        self._draft = ""
        self._reported: str | None = None
        self._failed = False

    async def run(self) -> bool:
        """Return False if a reply failed and the chat was not interactive."""
        messages = self._chat.messages
        self._view.skip(messages[: max(0, len(messages) - self._history)])
        interactive = self._keyboard is not None and self._message is None
        if interactive:
            self._view.note(f"{self._chat.agent.kind}/{self._chat.agent.name}. {_HELP}")
        if self._message is not None:
            await self._watch(self._chat.send(self._message))
        with contextlib.suppress(EOFError):
            while self._message is None or (self._chat.approvals and self._keyboard):
                await self._watch()
                if line := await self._read():
                    await self._act(line)
        for call in self._chat.approvals:
            self._view.note(f"{call.name} still waits for approval.")
        return interactive or not self._failed

    async def _act(self, line: str) -> None:
        chat, word = self._chat, line.strip().lower()
        try:
            if chat.approvals and word in _DECISIONS:
                decide = chat.approve if word.startswith("y") else chat.deny
                await self._watch(decide(chat.approvals[0].id))
            elif self._keyboard and word == "/clear":
                await chat.clear()
            elif self._keyboard and word == "/retry":
                unfinished = reply_to_retry(reversed(chat.messages))
                await self._watch(chat.retry() if unfinished else chat.regenerate())
            elif word:
                await self._watch(chat.send(line))
        except SocketClosed:
            raise
        except RoostError as error:
            self._report(str(error))

    async def _watch(self, reply: Reply | None = None) -> None:
        """Show the chat until `reply` has ended or, without one, until no reply is running."""
        drawing = asyncio.create_task(self._draw())
        try:
            with self._stopping_on_interrupt():
                if reply:
                    self._reported = None
                    await self._finish(reply)
                else:
                    await self._chat.idle()
        finally:
            drawing.cancel()
            await asyncio.wait([drawing])
            self._view.show(self._chat.messages, busy=False)
        if reply and reply.outcome == "aborted":
            self._view.note("Stopped.")
        if self._keyboard and self._chat.error not in (None, self._reported):
            self._report(str(self._chat.error))

    async def _finish(self, reply: Reply) -> None:
        await reply
        # Refuse client tools only in our own replies. Another client may be running its own.
        while reply.outcome == "completed" and self._chat.tool_calls:
            call = self._chat.tool_calls[0]
            reply = self._chat.tool_error(call.id, f"The user's terminal cannot run {call.name}.")
            await reply

    async def _draw(self) -> None:
        with contextlib.suppress(RoostError):  # The code that awaits the reply reports it.
            async for messages in self._chat.changes():
                self._view.show(messages, busy=self._chat.busy)
                await asyncio.sleep(_FRAME_SECONDS)

    @contextlib.contextmanager
    def _stopping_on_interrupt(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        stops: list[asyncio.Task[None]] = []

        def stop() -> None:
            loop.remove_signal_handler(signal.SIGINT)  # A second Ctrl-C leaves.
            stops.append(loop.create_task(self._chat.stop()))

        loop.add_signal_handler(signal.SIGINT, stop)
        try:
            yield
        finally:
            loop.remove_signal_handler(signal.SIGINT)
            for task in stops:
                task.cancel()

    async def _read(self) -> str | None:
        """Return the user's next line, or None if the chat changed while they were typing."""
        approvals = self._chat.approvals
        question = printable(f"Run {approvals[0].name}? [y/n] ") if approvals else ""
        if self._keyboard is None:
            if question:
                self._view.note(question)
            return await self._piped_line(approvals)
        return await self._typed_line(self._keyboard, question)

    async def _typed_line(self, keyboard: PromptSession[str], question: str) -> str | None:
        shown = self._chat.messages
        # Words typed for one prompt must never become the answer to an approval.
        draft = "" if question else self._draft
        typing = asyncio.create_task(keyboard.prompt_async(question or "> ", default=draft))
        changed = asyncio.create_task(
            self._chat.wait_for(lambda: self._chat.busy or self._chat.messages != shown)
        )
        await asyncio.wait([typing, changed], return_when=asyncio.FIRST_COMPLETED)
        if not question:
            self._draft = "" if typing.done() else keyboard.default_buffer.text
        typing.cancel()
        changed.cancel()
        await asyncio.wait([typing, changed])
        if changed.cancelled():
            return typing.result()
        changed.result()
        return None if typing.cancelled() or question else typing.result()

    async def _piped_line(self, asked: list[ToolCall]) -> str | None:
        line: Future[str] = Future()
        # The thread is a daemon, because a blocked read cannot be cancelled.
        threading.Thread(target=_read_line, args=(line,), daemon=True).start()
        drawing = asyncio.create_task(self._draw())
        try:
            text = await asyncio.wrap_future(line)
        finally:
            drawing.cancel()
        if not text:
            raise EOFError
        if text.strip().lower() in _DECISIONS and self._chat.approvals not in ([], asked):
            self._view.note("That answer was not sent: another call now waits for approval.")
            return None
        return text.rstrip("\r\n")

    def _report(self, error: str) -> None:
        self._failed, self._reported = True, error
        note(f"error: {error}")


def _read_line(line: Future[str]) -> None:
    line.set_running_or_notify_cancel()
    # Unbuffered, because Python cannot exit while a thread holds a buffered file's lock.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        lines = (data.decode("utf-8-sig", errors="replace") for data in stdin)
        line.set_result(next((text for text in lines if text.strip()), ""))
