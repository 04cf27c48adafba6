"""Tells speech from other sound, with the Silero voice activity detector."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import onnxruntime

from actors.features.voice.sound import RATE, WINDOW_BYTES

_SAMPLES = WINDOW_BYTES // 2
_CONTEXT_SAMPLES = 64


@cache
def _model() -> Any:
    # Importing the package would import PyTorch, so only its file is used.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


class Detector:
    """It follows one stream. All in a process share the model, which the first one loads."""

    def __init__(self) -> None:
        self._model = _model()
        self._state = np.zeros((2, 1, 128), np.float32)
        self._samples = np.zeros((1, _CONTEXT_SAMPLES + _SAMPLES), np.float32)

    def chance_of_speech(self, window: bytes) -> float:
        self._samples[0, :_CONTEXT_SAMPLES] = self._samples[0, -_CONTEXT_SAMPLES:]
        self._samples[0, _CONTEXT_SAMPLES:] = np.frombuffer(window, "<i2") / 32768
        inputs = {"input": self._samples, "state": self._state, "sr": np.array(RATE, np.int64)}
        chance, self._state = self._model.run(None, inputs)
        return float(chance[0, 0])
