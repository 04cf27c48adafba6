"""Lock files, and files that hold secrets."""

import fcntl
import time
from pathlib import Path
from typing import IO

from actors.errors import SetupError
from actors.storage.disk import sync


def try_lock(file: IO[str], seconds: float) -> bool:
    """Wait up to `seconds` for a lock on the file, and return whether it was taken.

    The lock lasts until every process that has the descriptor, or inherits it, has closed it.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)


def write_private(path: Path, text: str) -> None:
    """Replace the file in one step with one that only its owner can read, and sync it to disk."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.touch(mode=0o600)
        draft.write_text(text)
        sync(draft)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None
    draft.replace(path)
    sync(path.parent)
