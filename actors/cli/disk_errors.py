"""Explains what goes wrong with a file that a command reads or writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from actors.errors import InvalidInput


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"Cannot use {error.filename or path}: {error.strerror}.") from None
