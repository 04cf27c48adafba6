"""Cuts a microphone's stream into utterances."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from actors.errors import LimitExceeded
from actors.features.voice.sound import BYTES_PER_SECOND, WINDOW_BYTES

if TYPE_CHECKING:
    from actors.features.voice.detector import Detector

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]

_STARTS_ABOVE, _ENDS_BELOW = 0.5, 0.35
_LEAD_IN_WINDOWS = 10
"""The sound just before speech is kept, since a word's soft start is noticed late."""
_FEWEST_SPEECH_WINDOWS = 3
_LONGEST_UTTERANCE_BYTES = 30 * BYTES_PER_SECOND
_STALLED_SECONDS = 1
_MOST_BYTES_AHEAD = 60 * BYTES_PER_SECOND
"""After a stall in the network or a move of the agent, this much may arrive at once."""
_MOST_BYTES_PER_SECOND = 2 * BYTES_PER_SECOND


class Listener:
    """Each `on_start()` is followed by one `on_end(samples)`, with none if it was only a noise."""

    def __init__(
        self,
        pause_seconds: float,
        spawn: Spawn,
        on_start: Callable[[], None],
        on_end: Callable[[bytes], None],
    ) -> None:
        self._pause_bytes = pause_seconds * BYTES_PER_SECOND
        self._spawn, self._on_start, self._on_end = spawn, on_start, on_end
        self._detector: Detector | None = None
        self._task: asyncio.Task[None] | None = None
        self._arrived = asyncio.Event()
        self._unheard = bytearray()
        self._lead_in: deque[bytes] = deque(maxlen=_LEAD_IN_WINDOWS)
        self._utterance = bytearray()
        self._speech_windows = self._quiet_bytes = 0
        self._allowance, self._allowed_at = float(_MOST_BYTES_AHEAD), time.monotonic()
        self._is_flushing = False

    @property
    def hears_speech(self) -> bool:
        return bool(self._utterance)

    async def load(self) -> "Detector":
        if self._detector is None:
            self._detector = await asyncio.to_thread(_new_detector)
        return self._detector

    def add(self, samples: bytes) -> None:
        now = time.monotonic()
        earned = (now - self._allowed_at) * _MOST_BYTES_PER_SECOND
        self._allowance = min(self._allowance + earned, _MOST_BYTES_AHEAD) - len(samples)
        self._allowed_at = now
        if self._allowance < 0 or len(self._unheard) > _MOST_BYTES_AHEAD:
            raise LimitExceeded(
                "Sound arrives faster than it can be spoken. Send 16-bit mono samples at 16 kHz."
            )
        self._unheard += samples
        self._is_flushing = False
        self._arrived.set()
        if self._task is None or self._task.done():
            self._task = self._spawn(self._listen())

    def flush(self) -> None:
        """End the utterance once all that has arrived is heard."""
        self._is_flushing = True
        self._arrived.set()

    async def _listen(self) -> None:
        """It ends when the stream stalls, so that the agent may sleep while a call is muted."""
        detector = await self.load()
        while self._arrived.is_set():
            self._arrived.clear()
            while len(self._unheard) >= WINDOW_BYTES:
                window = bytes(self._unheard[:WINDOW_BYTES])
                del self._unheard[:WINDOW_BYTES]
                self._hear(window, detector.chance_of_speech(window))
                await asyncio.sleep(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self._is_flushing else _STALLED_SECONDS):
                    await self._arrived.wait()
        if self._utterance:
            self._end_utterance()

    def _hear(self, window: bytes, chance: float) -> None:
        if not self._utterance:
            if chance < _STARTS_ABOVE:
                self._lead_in.append(window)
                return
            self._utterance += b"".join(self._lead_in) + window
            self._lead_in.clear()
            self._on_start()
        else:
            self._utterance += window
        self._speech_windows += chance >= _STARTS_ABOVE
        self._quiet_bytes = self._quiet_bytes + len(window) if chance < _ENDS_BELOW else 0
        is_full = len(self._utterance) + WINDOW_BYTES > _LONGEST_UTTERANCE_BYTES
        if is_full or self._quiet_bytes >= self._pause_bytes:
            self._end_utterance()

    def _end_utterance(self) -> None:
        # Models invent words for a click or a cough.
        samples = bytes(self._utterance) if self._speech_windows >= _FEWEST_SPEECH_WINDOWS else b""
        self._utterance.clear()
        self._speech_windows = self._quiet_bytes = 0
        self._on_end(samples)


def _new_detector() -> "Detector":
    from actors.features.voice.detector import Detector

    return Detector()
