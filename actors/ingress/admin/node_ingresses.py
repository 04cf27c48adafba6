"""What the ingresses of one node know of each other, through a file for each process.

They listen on the same port, so a scrape can reach any one of them, and it must report them all.
"""

import os
import shutil
import time
from contextlib import suppress

import msgspec
import psutil

from actors.runtime.node_environment import node_folder, on_a_node

_FOLDER = "ingresses"
_STALE_SECONDS = 30

Figures = dict[str, float]


class IngressRecord(msgspec.Struct, frozen=True):
    generation: str
    on_port: bool
    figures: Figures


def share(record: IngressRecord) -> None:
    folder = node_folder() / _FOLDER
    with suppress(OSError):  # A full disk is no reason to stop serving.
        folder.mkdir(exist_ok=True)
        (draft := folder / f"{os.getpid()}.new").write_bytes(msgspec.json.encode(record))
        draft.replace(draft.with_suffix(".json"))


def withdraw() -> None:
    (node_folder() / _FOLDER / f"{os.getpid()}.json").unlink(missing_ok=True)


def forget_all() -> None:
    shutil.rmtree(node_folder() / _FOLDER, ignore_errors=True)


def others() -> dict[int, IngressRecord]:
    """Return the other ingresses' records by process id, and delete the files of dead ones."""
    found = {}
    for file in node_folder().glob(f"{_FOLDER}/*.json") if on_a_node() else ():
        pid = int(file.stem)
        with suppress(OSError, msgspec.DecodeError):
            if not psutil.pid_exists(pid) or time.time() - file.stat().st_mtime > _STALE_SECONDS:
                file.unlink()
            elif pid != os.getpid():
                found[pid] = msgspec.json.decode(file.read_bytes(), type=IngressRecord)
    return found
