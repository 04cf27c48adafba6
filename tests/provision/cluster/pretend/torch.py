"""As much of PyTorch as an image model's replica touches."""

from types import SimpleNamespace

cuda = SimpleNamespace(is_available=lambda: False, empty_cache=lambda: None)
dtype = float32 = float
OutOfMemoryError = MemoryError


class Tensor:
    pass
