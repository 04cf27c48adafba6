"""Says sentences in order, a little ahead of the client's playback."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from actors.features.voice.listener import Spawn
from actors.features.voice.sound import seconds_in

_AHEAD_SECONDS = 5
"""No more is made while the client has this much to play, because it may be interrupted."""
_CHECK_SECONDS = 0.25


class Speaker:
    """Clients never say how much they have played, so that is reckoned from the sounds' lengths."""

    def __init__(
        self,
        spawn: Spawn,
        synthesize: Callable[[str], Awaitable[bytes | None]],
        play: Callable[[bytes], None],
        must_hurry: Callable[[], bool],
    ) -> None:
        """`synthesize` gives None if it has failed. With `must_hurry`, all is sent at once."""
        self._spawn, self._synthesize, self._play = spawn, synthesize, play
        self._must_hurry = must_hurry
        self._unsaid: deque[str] = deque()
        self._playing: deque[tuple[str, float]] = deque()
        """The sentences that the client has, each with the time at which it ends."""
        self._added = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_paused = False

    @property
    def is_busy(self) -> bool:
        return bool(self._unsaid or self._playing)

    def say(self, *sentences: str) -> None:
        self._unsaid += sentences
        self._added.set()
        if self._unsaid and not self._is_paused and (self._task is None or self._task.done()):
            self._task = self._spawn(self._speak())

    def pause(self) -> None:
        """The client drops its sound. After `resume()`, the sentence that was cut starts again."""
        self._is_paused = True
        if self._task:
            self._task.cancel()
            self._task = None
        now = time.monotonic()
        self._unsaid.extendleft(text for text, end in reversed(self._playing) if end > now)
        self._playing.clear()

    def resume(self) -> None:
        self._is_paused = False
        self.say()

    def clear(self) -> None:
        was_paused = self._is_paused
        self.pause()
        self._unsaid.clear()
        self._is_paused = was_paused

    async def _speak(self) -> None:
        while self._unsaid or (self._playing and not self._must_hurry()):
            if self._unsaid and (self._seconds_left() < _AHEAD_SECONDS or self._must_hurry()):
                await self._say_next()
            else:
                self._added.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(self._seconds_left(), _CHECK_SECONDS)):
                        await self._added.wait()
            while self._playing and self._playing[0][1] <= time.monotonic():
                self._playing.popleft()

    async def _say_next(self) -> None:
        wav = await self._synthesize(self._unsaid[0])
        text = self._unsaid.popleft()
        if wav:
            self._playing.append((text, time.monotonic() + self._seconds_left() + seconds_in(wav)))
            self._play(wav)

    def _seconds_left(self) -> float:
        return max(self._playing[-1][1] - time.monotonic(), 0) if self._playing else 0
