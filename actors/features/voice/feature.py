"""`Voice`, which takes the frames of calls before they reach a turn.

All that is stored of a call is its socket's name, so it goes on when the agent next wakes.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import msgspec

from actors.agent.connection import Connection
from actors.agent.definition.decorators import on_event, on_frame
from actors.agent.feature import Feature, instance_of
from actors.errors import Forbidden, InvalidInput, RoostError, SetupError, Unavailable
from actors.features.chat.agent import ChatAgent
from actors.features.chat.clients import wire
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.feature import Chat
from actors.features.tools import instruction_source
from actors.features.voice.options import VoiceOptions
from actors.protocol import frames
from actors.protocol.messages import Frame

if TYPE_CHECKING:
    from actors.features.voice.session import Session

_CONTROLS = ("hello", "start_call", "end_call", "interrupt", "start_of_speech", "end_of_speech")
_LONGEST_CONTROL_BYTES = 256
_EXTRA_MODULES = ("onnxruntime", "sentence_stream", "silero_vad")
_PART, _CALLS = "voice", "calls"


class _TextMessage(msgspec.Struct):
    text: str


class Voice(VoiceOptions, Feature[Any]):
    """Lets Cloudflare's `useVoiceAgent` call a chat, or `useVoiceInput` dictate to any agent."""

    kind = "roost-voice"

    def check(self, cls: type) -> None:
        if not self.dictation and not issubclass(cls, ChatAgent):
            raise SetupError(f"{cls.__name__} must be a ChatAgent, or have Voice(dictation=True).")
        for name in ("pause_seconds", "idle_seconds"):
            if not isinstance(seconds := getattr(self, name), int | float) or not seconds > 0:
                raise SetupError(f"{cls.__name__}: Voice({name}=) must be more than 0.")
        for name in ("transcribe", "speak"):
            if not isinstance(given := getattr(self, name), Mapping) or "response_format" in given:
                raise SetupError(
                    f"{cls.__name__}: Voice({name}=) takes the model's options apart from "
                    'response_format, as in {"model": "name"}.'
                )

    def setup(self) -> None:
        self._instance = instance_of(self.agent)
        self._sessions: dict[str, Session] = {}
        self._voice_sockets: set[str] = set()
        """Their sound is dropped outside a call, since some is under way whenever one ends."""
        self._stored_calls: list[str] = []

    @on_event("start")
    def started(self) -> None:
        instance = self._instance
        instance.take_frame = self._take_frame
        if not self.dictation:
            Chat.of(self.agent).conversation.on_writing = self._follow
        if sockets := instance.connections.by_socket:
            [stored] = instance.buffer.read(_PART, [_CALLS], None)
            self._stored_calls = msgspec.json.decode(stored or b"[]")
            calls = [sockets[each] for each in self._stored_calls if each in sockets]
            instance.turns.require("Voice").when_committed(lambda: self._resume(calls))

    @on_event("close")
    def closed(self, connection: Connection) -> None:
        self._voice_sockets.discard(connection.socket)
        if session := self._sessions.get(connection.socket):
            session.end()

    @on_frame("text_message")
    def text_message(self, connection: Connection, data: bytes) -> None:
        try:
            text = wire.read(data, _TextMessage).text.strip()
            if self.dictation:
                raise InvalidInput("This agent only takes dictation.")
            if text:
                self._session_of(connection).ask(text, "text")
        except RoostError as error:
            connection.send({"type": "error", "message": str(error)})

    @instruction_source
    def how_to_talk(self) -> str:
        return self.instructions if self._calls() and not self.dictation else ""

    def _take_frame(self, connection: Connection, frame: Frame) -> bool:
        session = self._sessions.get(frame.socket)
        if not frame.text:
            if session and session.in_call:
                session.hear(frame.data)
            return frame.socket in self._voice_sockets
        incoming = frames.read(frame.data) if len(frame.data) <= _LONGEST_CONTROL_BYTES else None
        if incoming is None or incoming.type not in _CONTROLS:
            return False
        if self._instance.is_paused:  # Nothing may be stored now.
            return False
        self._voice_sockets.add(frame.socket)
        if incoming.type == "hello":
            connection.send({"type": "welcome", "protocol_version": 1})
            if session is None:
                connection.send({"type": "status", "status": "idle"})
        elif incoming.type == "start_call" and not (session and session.in_call):
            self._start_call(connection)
        elif incoming.type == "end_call" and session:
            session.hang_up()
        elif incoming.type == "interrupt" and session and not self.dictation:
            session.interrupt()
        return True

    def _start_call(self, connection: Connection, *, resumed: bool = False) -> None:
        try:
            self._session_of(connection).start_call(resumed=resumed)
        except RoostError as error:
            # Without the error, `idle` would leave the client's microphone on.
            connection.send({"type": "error", "message": str(error)})
            connection.send({"type": "status", "status": "idle"})

    def _resume(self, connections: list[Connection]) -> None:
        for connection in connections:
            self._voice_sockets.add(connection.socket)
            self._start_call(connection, resumed=True)
        self._calls_changed()

    def _session_of(self, connection: Connection) -> "Session":
        socket = connection.socket
        if connection.readonly:
            raise Forbidden("Connection is readonly")
        if socket not in self._sessions:
            # The app starts without the extra, so that a template can offer calls.
            if not all(map(find_spec, _EXTRA_MODULES)):
                raise Unavailable('Voice() needs an extra. Run: uv add "roost-agents[voice]"')
            from actors.features.voice.session import Session

            self._sessions[socket] = Session(self.agent, connection, self, self._calls_changed)
        return self._sessions[socket]

    def _follow(self, stream: ReplyStream) -> None:
        for session in self._sessions.values():
            session.follow(stream)

    def _calls(self) -> list[str]:
        return [socket for socket, session in self._sessions.items() if session.in_call]

    def _calls_changed(self) -> None:
        """This takes no turn, which a tool may hold. All that is sent next waits for the write."""
        self._sessions = {socket: s for socket, s in self._sessions.items() if not s.has_ended}
        if (calls := self._calls()) != self._stored_calls and not self._instance.closed:
            self._stored_calls = calls
            self._instance.buffer.put(_PART, _CALLS, msgspec.json.encode(calls) if calls else None)
