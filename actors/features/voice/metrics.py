"""The frames that tell a client how one question and its answer went."""

import secrets
import time
from typing import Any

Frame = dict[str, Any]

_ABNORMAL = ("no_output", "output_limit", "content_filtered", "model_error")


class Metrics:
    def __init__(self, source: str) -> None:
        self.outcome = "aborted"
        self.speech_failed = False
        self.synthesis_seconds = 0.0
        self._source = source
        self._began = time.monotonic()
        self._milliseconds: dict[str, int] = {}

    def note(self, moment: str) -> None:
        """Only its first time counts."""
        self._milliseconds.setdefault(moment, round(1000 * (time.monotonic() - self._began)))

    def frames(self) -> list[Frame]:
        self.note("end")
        at, frames = self._milliseconds, []
        if self.outcome in _ABNORMAL:
            ending = {"code": self.outcome, "stage": "llm", "partialOutput": "text" in at}
            frames.append({"type": "completion_outcome", **ending})
        if self._source == "speech" and "sound" in at and "reply" in at:
            model = {"llm_ms": at["reply"], "tts_ms": round(1000 * self.synthesis_seconds)}
            whole = {"first_audio_ms": at["sound"], "total_ms": at["end"]}
            frames.append({"type": "metrics", **model, **whole})
        names = {"text": "modelToFirstTextMs", "sound": "finalInputToFirstAudioMs"}
        turn: Frame = {names[each]: at[each] for each in names if each in at}
        outcome = "tts_error" if self.speech_failed else self.outcome
        turn |= {"turnId": secrets.token_hex(8), "source": self._source, "outcome": outcome}
        return [*frames, {"type": "turn_metrics", "turnTotalMs": at["end"], **turn}]
