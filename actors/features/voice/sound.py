"""The sound that clients send, and the WAV files that models take and give."""

import io
import wave

from actors.errors import ModelFailed

RATE = 16_000
BYTES_PER_SECOND = 2 * RATE
WINDOW_BYTES = 1024
"""How much the detector of speech judges at a time, which is 32 ms."""


def to_wav(samples: bytes) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, RATE, 0, "NONE", ""))
        sound.writeframes(samples)
    return file.getvalue()


WARM_UP = to_wav(bytes(BYTES_PER_SECOND // 4))
"""Silence, which is transcribed to load the model and to learn that it works."""


def seconds_in(wav: bytes) -> float:
    """Servers that stream leave the header's lengths wrong, so the file's own size is used."""
    at = wav.find(b"fmt ", 12)
    bytes_per_second = int.from_bytes(wav[at + 16 : at + 20], "little")
    if not wav.startswith(b"RIFF") or at < 0 or not bytes_per_second:
        raise ModelFailed("The model that speaks did not answer with a WAV file.")
    return len(wav) / bytes_per_second
