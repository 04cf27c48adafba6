"""Reads the file on standard input, and writes a line of JSON for each passage and for the end.

Its arguments are the file's name and media type, and the limits in seconds and bytes.
"""

import os
import resource
import signal
import sys
from contextlib import suppress

import msgspec

from actors.features.knowledge.formats.blocks import FETCHED_PAGE, End, Note, Text, Unreadable
from actors.features.knowledge.formats.detection import blocks_of
from actors.features.knowledge.formats.passages import passages_of
from actors.features.knowledge.formats.text import decoded

MOST_PASSAGES = 20_000

_SLICE = 4000


def main(name: str, media_type: str, seconds: str, memory: str) -> None:
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
    # This ends it even inside a library, and even if the agent's process has died.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, float(seconds))
    try:
        if media_type == FETCHED_PAGE:
            _write_page(name)
        else:
            _write_passages(name, media_type)
        _write(End())
    except Unreadable as error:
        _write(End(str(error)))
    except MemoryError:
        _write(End("This file takes too much memory to read. Split it into smaller files."))
    except ModuleNotFoundError:
        _write(End('The server needs an extra to read this: uv add "roost-agents[knowledge]"'))
    except Exception as error:
        kind = type(error).__name__
        _write(End(f"This file is damaged or incomplete ({kind}). Save it again, and add that."))


def _write_passages(name: str, media_type: str) -> None:
    count = 0
    for item in passages_of(blocks_of(sys.stdin.buffer, name, media_type)):
        if (count := count + isinstance(item, Text)) > MOST_PASSAGES:
            note = f"This file is too long, so only its first {MOST_PASSAGES:,} passages are read."
            return _write(Note(note))
        _write(item)
    if not count:
        raise Unreadable("This file has no text. If it is a scan, run text recognition on it.")
    return None


def _write_page(address: str) -> None:
    from actors.features.knowledge.formats import web_page

    html = (decoded(sys.stdin.buffer.read()) or "").strip()
    if not (text := html and web_page.with_links(html, address)):
        raise Unreadable("This page has no text. It may need scripts, which do not run here.")
    for start in range(0, len(text), _SLICE):
        _write(Text(text[start : start + _SLICE], "", "", None, start / len(text)))


def _write(item: Text | Note | End) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(item) + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
