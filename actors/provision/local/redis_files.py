"""Checks and repairs the files of the Redis that Roost runs. Redis must not be running meanwhile.

Redis keeps a base file, which is a snapshot, and logs of the writes since then. A manifest lists
them, and Redis ignores any file that is not listed.
"""

import logging
import mmap
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from actors.errors import SetupError
from actors.storage.disk import sync

logger = logging.getLogger(__name__)

SNAPSHOT = "dump.rdb"
_MANIFEST = "appendonlydir/appendonly.aof.manifest"
_BASES, _LOGS = "appendonlydir/appendonly.aof.*.base.*", "appendonlydir/appendonly.aof.*.incr.aof"
_NAME = re.compile(r"appendonly\.aof\.\d+\.\w+\.(aof|rdb)")
_FILE = re.compile(rb"^file (\S+) ", re.MULTILINE)

_EMPTY_BASE_BYTES = 128
"""At its first start, Redis writes an empty base file before it writes the manifest."""
_SECTOR_BYTES = 512
_BEGIN, _END = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"
_NEXT_COMMAND = re.compile(rb"[\n\0]\*\d+\r\n\$\d+\r\n")


def check_manifest(folder: Path) -> None:
    """Refuse to start if Redis would ignore some of the data, and then write over it."""
    manifest, bases, logs = folder / _MANIFEST, _in_order(folder, _BASES), _in_order(folder, _LOGS)
    listed = _listed(folder)
    base_is_lost = listed.isdisjoint(bases) and any(
        base.stat().st_size > _EMPTY_BASE_BYTES for base in bases
    )
    # A log that is older than a listed one is already part of the base.
    newest_listed = max((_number(log) for log in logs if log in listed), default=0)
    if base_is_lost or any(log.stat().st_size for log in logs if _number(log) > newest_listed):
        lines = [f"file {base.name} seq {_number(base)} type b" for base in bases[-1:]]
        lines += [f"file {log.name} seq {_number(log)} type i" for log in logs]
        problem = "does not list all the files beside it" if manifest.exists() else "is missing"
        raise SetupError(
            f"{manifest} {problem}, so Redis would start without its data. Nothing was changed. "
            "To repair it, copy the folder for safety, and then make these the lines of that "
            "file:\n" + "\n".join(lines)
        )
    if not (bases or listed) and (snapshot := folder / SNAPSHOT).exists():
        raise SetupError(
            f"{manifest.parent} has no data, so the app would start empty. Put that folder back, "
            f"or restore a backup into a new data folder. To go back to the time of {snapshot}, "
            "move that file into the folder as appendonly.aof.1.base.rdb, and start again."
        )


def remove_leftovers(folder: Path) -> None:
    """Delete what a Redis that was killed had half written."""
    for pattern in ("temp-*.rdb", "temp-rewriteaof-*.aof"):
        for path in folder.glob(pattern):
            path.unlink()


def trim_unwritten_tails(folder: Path) -> None:
    """Remove the zeros that a power cut can leave at the end of a log.

    A complete record ends in a line break, so the zeros belong to no acknowledged write. Redis
    accepts a file that is cut short, but refuses one that ends in zeros as corrupt.
    """
    for path in folder.glob(_LOGS):
        if size := path.stat().st_size:
            with _mapped(path) as data:
                end = size
                while end and not data[end - 1]:
                    end -= 1
            if end < size:
                os.truncate(path, end)


def cut_torn_write(folder: Path, program: Path) -> bool:
    """If the last write reached the disk only in part, remove it. Return whether it had.

    Any other damage is left alone, because acknowledged writes may come after it.
    """
    listed = _listed(folder)
    logs = [log for log in _in_order(folder, _LOGS) if log in listed]
    if not logs or (intact := _intact_bytes(log := logs[-1], program)) is None:
        return False
    with _mapped(log) as data:
        if not (_was_never_synced(data, intact) or _is_last_record(data, intact)):
            return False
    copy = folder / f"{log.name}.damaged-{time.time_ns()}"
    try:
        shutil.copyfile(log, copy)
        sync(copy)
        sync(folder)
    except OSError:
        copy.unlink(missing_ok=True)
        raise
    os.truncate(log, intact)
    logger.warning(
        "Redis's last write reached the disk only in part, as after a power cut, and was left out. "
        "The damaged file is kept as %s, which you may delete.",
        copy,
    )
    return True


def _was_never_synced(data: mmap.mmap, start: int) -> bool:
    """Whether the sector still is as it was before this write: earlier records, and then zeros.

    Redis syncs each write before it answers or writes again, so nothing after that was
    acknowledged. A sector that is all zeros proves nothing, since it may have been lost later.
    """
    rest = -start % _SECTOR_BYTES
    return rest > 0 and data[start : start + rest] == bytes(rest)


def _is_last_record(data: mmap.mmap, start: int) -> bool:
    """Whether what follows is one command or transaction, in which a sector is missing."""
    hole = data.find(bytes(_SECTOR_BYTES), start)
    if hole < 0:
        return False
    if (end := data.find(_END, start)) >= 0:
        return end + len(_END) == len(data) and data.find(_BEGIN, start + 1) < 0
    return _NEXT_COMMAND.search(data, hole) is None


def _intact_bytes(log: Path, program: Path) -> int | None:
    """Where the first damaged record or transaction begins, or None if there is none."""
    # Under this name, redis-server is Redis's tool for checking a log. Without --fix it only reads.
    command: list[str | Path] = ["redis-check-aof", log]
    report = subprocess.run(command, executable=program, capture_output=True).stdout
    found = re.search(rb"ok_up_to=(\d+)", report)
    return int(found[1]) if found and int(found[1]) < log.stat().st_size else None


def _listed(folder: Path) -> set[Path]:
    if not (manifest := folder / _MANIFEST).exists():
        return set()
    return {manifest.parent / os.fsdecode(name) for name in _FILE.findall(manifest.read_bytes())}


def _in_order(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        (path for path in folder.glob(pattern) if _NAME.fullmatch(path.name)), key=_number
    )


def _number(path: Path) -> int:
    return int(path.name.split(".")[2])


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        yield data
