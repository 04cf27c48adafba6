"""One socket's call: what is heard goes to the chat, and the chat's replies are spoken.

Invariant: while the user speaks, or their words are being transcribed, no sound is sent. Only words
stop a reply. After a mere noise it is spoken on from the sentence that was cut.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from actors.agent.clock import Timer
from actors.agent.connection import Connection
from actors.agent.feature import instance_of
from actors.errors import Forbidden, LimitExceeded
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.conversation import Conversation
from actors.features.chat.feature import Chat
from actors.features.voice import replies, sound
from actors.features.voice.listener import Listener
from actors.features.voice.metrics import Frame, Metrics
from actors.features.voice.options import VoiceOptions
from actors.features.voice.sentences import Sentences
from actors.features.voice.speaker import Speaker
from actors.protocol.ui_messages import UIMessage

_MOST_UTTERANCES = 16
_CHECK_SECONDS = 1


class Session:
    """It also serves typed messages outside a call. None of its methods waits for a turn."""

    def __init__(
        self, agent: Any, connection: Connection, options: VoiceOptions, changed: Callable[[], None]
    ) -> None:
        """`changed` is called when `in_call` or `has_ended` has changed."""
        self._agent, self._connection, self._options = agent, connection, options
        self._changed = changed
        self._instance = instance = instance_of(agent)
        self.in_call = self.has_ended = False
        self._listener = Listener(
            options.pause_seconds, self._spawn, self._speech_started, self._speech_ended
        )
        self._speaker = Speaker(self._spawn, self._synthesize, self._play, lambda: instance.leaving)
        self._tasks: set[asyncio.Task[None]] = set()
        self._thoughts: set[asyncio.Task[None]] = set()
        """The tasks during which the client is shown `thinking`."""
        self._stopping: asyncio.Task[None] | None = None
        self._transcribing, self._following = asyncio.Lock(), asyncio.Lock()
        self._utterances = 0
        """Those that have begun, and whose words are not known yet."""
        self._spoken: set[ReplyStream] = set()
        self._asked: str | None = None
        """The id of the reply to the latest question."""
        self._written: list[str] = []
        """The text of the assistant's message that is open at the client."""
        self._status, self._is_audible, self._is_warm = "idle", False, False
        self._error: Frame | None = None
        self._metrics: Metrics | None = None
        self._active_at = instance.host.clock.now()
        self._idle_timer: Timer | None = None

    @property
    def _chat(self) -> Conversation:
        return Chat.of(self._agent).conversation

    # The call

    def start_call(self, *, resumed: bool = False) -> None:
        self.in_call, self._error = True, None
        self._changed()
        self._note_activity()
        self._end_if_idle()
        if not resumed:
            self._send(type="audio_config", format="wav")
            if not self._is_warm:
                self._is_warm = True
                self._think(self._warm_up())
        self._show_status()

    def hang_up(self) -> None:
        """Dictation keeps its session, so that its last words come, and before any later ones."""
        if not self._options.dictation:
            self.end()
            return
        self._leave_call()
        self._listener.flush()
        self._show_status()

    def end(self) -> None:
        """A reply that is being written goes on in the chat."""
        if self.has_ended:
            return
        self.has_ended = True
        self._leave_call()
        for task in self._tasks:
            task.cancel()
        self._end_transcript()
        self._end_metrics()
        self._send(type="status", status="idle")

    def _leave_call(self) -> None:
        self.in_call = False
        self._changed()
        if self._idle_timer:
            self._idle_timer.cancel()

    def fail(self, error: Exception, **details: object) -> None:
        try:
            self._tell(self._instance.report(error, "voice").message, **details)
        finally:
            self.end()

    async def _warm_up(self) -> None:
        """Load the models before the first question, and refuse the call if one cannot work."""
        steps = [self._listener.load(), self._transcribe(sound.WARM_UP)]
        if not self._options.dictation:
            steps.append(self._speak("Hi."))
        try:
            async with asyncio.TaskGroup() as group:
                for step in steps:
                    group.create_task(step)
        except ExceptionGroup as errors:
            self.fail(errors.exceptions[0], code="stt_startup_failed")

    def _end_if_idle(self) -> None:
        clock = self._instance.host.clock
        if not self.in_call or self._instance.closed:
            return
        if self._thoughts or self._utterances or self._speaker.is_busy:
            self._note_activity()
        if clock.now() < (until := self._active_at + self._options.idle_seconds):
            self._idle_timer = clock.call_at(until, self._end_if_idle)
        else:
            self._tell("The call has ended, because nobody spoke.")
            self.end()

    def _note_activity(self) -> None:
        self._active_at = self._instance.host.clock.now()

    # From the user

    def hear(self, samples: bytes) -> None:
        try:
            self._check_access()
            self._listener.add(samples)
        except (Forbidden, LimitExceeded) as error:
            self.fail(error)

    def interrupt(self) -> None:
        self._fall_silent()
        if self._stopping is None or self._stopping.done():
            self._stopping = self._spawn(self._stop_replies())

    def ask(self, text: str, source: str) -> None:
        """This runs in a turn."""
        self._asked = reply_id = replies.ask(self._chat, self._connection, text)
        self._show_question(text)
        self._metrics = Metrics(source)
        self._think(self._wait_for(reply_id))

    def _check_access(self) -> None:
        if self._connection.readonly:
            raise Forbidden("Connection is readonly")

    def _speech_started(self) -> None:
        self._utterances += 1
        if self._utterances > _MOST_UTTERANCES:
            raise LimitExceeded("The call has ended, because transcription is too far behind.")
        if not self._options.dictation:
            self._speaker.pause()
            self._stop_playback()

    def _speech_ended(self, samples: bytes) -> None:
        self._think(self._take_utterance(samples))

    async def _take_utterance(self, samples: bytes) -> None:
        async with self._transcribing:
            try:
                if samples and (text := await self._transcribe(sound.to_wav(samples))):
                    await self._take_words(text)
            except Exception as error:
                self._tell(self._instance.report(error, "voice").message, stage="stt")
                self._say(self._options.failure_notice)
        self._utterances -= 1
        if not self._utterances:
            self._speaker.resume()

    async def _transcribe(self, wav: bytes) -> str:
        text: str = await self._agent.ai.transcribe(wav, **self._options.transcribe)
        return text.strip() if any(map(str.isalnum, text)) else ""

    async def _take_words(self, text: str) -> None:
        if self._options.dictation:
            self._show_question(text)
            return
        async with self._agent.turn():
            self._check_access()
            self.ask(text, "speech")

    def _show_question(self, text: str) -> None:
        self._note_activity()
        self._fall_silent()
        self._end_transcript()
        self._end_metrics()
        self._error = None
        self._send(type="transcript", role="user", text=text)

    async def _stop_replies(self) -> None:
        async with self._agent.turn():
            self._check_access()
            replies.stop(self._chat, self._connection)

    async def _wait_for(self, reply_id: str) -> None:
        chat = self._chat
        while not self._instance.leaving:  # An agent that is leaving starts no more replies.
            async with self._agent.turn():
                if all(each.reply_id != reply_id for each in chat.requests.all()):
                    return
                ended = chat.request_ended
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _CHECK_SECONDS)

    # To the user

    def follow(self, stream: ReplyStream) -> None:
        """A call speaks every reply that the chat starts, whoever or whatever asked for it."""
        if not stream.silent and (self.in_call or stream.reply_id == self._asked):
            self._spoken.add(stream)
            self._think(self._follow(stream))

    async def _follow(self, stream: ReplyStream) -> None:
        async with self._following:
            sentences = Sentences()
            async for chunk in replies.chunks_of(stream):
                if stream not in self._spoken:
                    break
                if chunk["type"] == "text-delta":
                    self._write(chunk["delta"])
                    self._say(*sentences.add(chunk["delta"]))
                elif chunk["type"] == "text-end":
                    self._end_transcript()
                    self._say(*sentences.finish())
                    sentences = Sentences()
            self._end_transcript()
            async with self._agent.turn():
                reply = self._chat.history.find(stream.reply_id)
            if stream in self._spoken:
                self._spoken.remove(stream)
                self._reply_ended(stream, reply)

    def _reply_ended(self, stream: ReplyStream, reply: UIMessage | None) -> None:
        outcome = replies.outcome_of(reply) if reply or stream.has_message else "no_output"
        if self._metrics and stream.reply_id == self._asked:
            self._metrics.outcome = outcome
            self._metrics.note("reply")
        if outcome == "aborted":
            self._speaker.clear()
            self._stop_playback()
        elif reply and outcome == "model_error":
            self._tell(reply["metadata"]["error"])
            self._say(self._options.failure_notice)
        elif reply and replies.needs_approval(reply):
            self._say(self._options.approval_notice)

    def _fall_silent(self) -> None:
        # A reply that runs a tool is not stopped, so what it says afterwards is still spoken.
        self._spoken = {each for each in self._spoken if replies.is_in_tool(each)}
        if self._metrics and self._speaker.is_busy:
            self._metrics.outcome = "aborted"
        self._speaker.clear()
        if self._is_audible:
            self._stop_playback()

    def _stop_playback(self) -> None:
        self._is_audible = False
        self._send(type="playback_interrupt")
        self._show_status()

    def _say(self, *sentences: str) -> None:
        if self.in_call and not self._options.dictation:
            self._speaker.say(*filter(None, sentences))

    async def _speak(self, text: str) -> bytes:
        wav: bytes = await self._agent.ai.speak(text, **self._options.speak)
        sound.seconds_in(wav)
        return wav

    async def _synthesize(self, text: str) -> bytes | None:
        metrics, began = self._metrics or Metrics("text"), time.monotonic()
        try:
            return await self._speak(text)
        except Exception as error:
            self._tell(self._instance.report(error, "voice").message)
            metrics.speech_failed = True
            return None
        finally:
            metrics.synthesis_seconds += time.monotonic() - began

    def _play(self, wav: bytes) -> None:
        self._is_audible = True
        self._show_status()
        self._connection.send(wav)
        if self._metrics:
            self._metrics.note("sound")

    def _write(self, text: str) -> None:
        if not self._written:
            self._send(type="transcript_start", role="assistant")
        self._written.append(text)
        self._send(type="transcript_delta", text=text)
        if self._metrics:
            self._metrics.note("text")

    def _end_transcript(self) -> None:
        if self._written:
            self._send(type="transcript_end", text="".join(self._written))
            self._written.clear()

    def _end_metrics(self) -> None:
        metrics, self._metrics = self._metrics, None
        for frame in metrics.frames() if metrics else ():
            self._send(**frame)

    def _tell(self, message: str, **details: object) -> None:
        self._error = {"type": "error", "message": message, **details}
        self._send(**self._error)

    def _show_status(self) -> None:
        if self.has_ended or self._instance.leaving:
            return
        self._is_audible &= self._speaker.is_busy
        if self._is_audible:
            status = "speaking"
        elif self._options.dictation and not self.in_call:
            status = "idle"
        elif self._listener.hears_speech or not self._is_working:
            status = "listening" if self.in_call else "idle"
        else:
            status = "thinking"
        if not self._is_working:
            self._end_metrics()
        if status != self._status:
            self._status = status
            self._note_activity()
            self._send(type="status", status=status)
            if self._error and status == "listening":  # That status clears the client's error.
                self._send(**self._error)

    @property
    def _is_working(self) -> bool:
        return bool(self._thoughts) or self._speaker.is_busy

    def _send(self, **frame: object) -> None:
        self._connection.send(frame)

    # Tasks

    def _think(self, work: Coroutine[Any, Any, None]) -> None:
        self._thoughts.add(self._spawn(work))
        self._show_status()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        context = self._instance.turns.background_context(self._connection.caller)
        task = self._instance.tasks.spawn(work, context)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended, context=context)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._thoughts.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.fail(error)
        self._show_status()
