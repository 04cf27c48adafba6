"""`python_tool()`: chooses the files for a run, and stores those that come back."""

import asyncio
import os
import re
from collections.abc import Iterable
from dataclasses import replace

from actors.agent.feature import instance_of
from actors.errors import InvalidInput, LimitExceeded, SetupError, UserError
from actors.features.files.paths import base_name, checked_path
from actors.features.files.workspace import Entry, Workspace, checked_folder
from actors.features.printed import shortened
from actors.features.python_tool import packages as known_packages
from actors.features.python_tool.process import Changes, Limits, sandboxed
from actors.features.slots import Slots
from actors.features.tool_results import ToolResult
from actors.features.tools import Approval, Tool, ToolContext, as_tool
from actors.settings import MIB

MOST_FILES = 200
"""That go into a run, and that come out of one."""

_TRANSFER_SECONDS = 120
_PER_MACHINE = max(2, os.cpu_count() or 1)
# An agent's programs take turns, so that each has the files that the one before it wrote.
_slots = Slots("Python", in_all=_PER_MACHINE, for_each=1, machine_wide=True)
_ABOUT = (
    "Run a Python program, and get what it prints. The user's files are in its working folder. "
    "Files that it writes there are kept and shown to the user, and so are matplotlib's figures. "
    "Variables do not last from one call to the next. It has no network, cannot start other "
    "programs, and may run for {seconds:g} seconds. Installed packages: {packages}."
)


def python_tool(
    *,
    packages: Iterable[str] | None = None,
    folder: str = "",
    seconds: float = 60,
    memory_bytes: int = 2048 * MIB,
    disk_bytes: int = 256 * MIB,
    name: str = "run_python",
    approval: Approval | bool = False,
) -> Tool:
    """A tool that runs a model's Python in a sandbox, on the agent's files within `folder`.

    `packages` are installed ones that it may import, by default those for data and plots.
    """
    if isinstance(packages, str):
        raise SetupError(f"python_tool: packages must be a list, such as [{packages!r}].")
    chosen = known_packages.installed(known_packages.USUAL) if packages is None else (*packages,)
    known_packages.check(chosen)
    if not (seconds > 0 and memory_bytes >= 64 * MIB and disk_bytes >= MIB):
        raise SetupError("python_tool needs some seconds, 64 MiB of memory and 1 MiB of disk.")
    limits, folder = Limits(seconds, int(memory_bytes), int(disk_bytes)), checked_folder(folder)

    async def run(code: str, context: ToolContext) -> ToolResult:
        workspace = Workspace(context, folder)
        instance = instance_of(context.agent)
        async with _slots.one_for(instance.id, instance.user_id):
            try:
                async with asyncio.timeout(seconds + _TRANSFER_SECONDS):
                    return await _run(code, workspace, chosen, limits)
            except TimeoutError:
                raise LimitExceeded("The program's files took too long to copy.") from None

    about = _ABOUT.format(seconds=seconds, packages=", ".join(chosen) or "none")
    return replace(as_tool(run), name=name, description=about, approval=approval)


async def _run(
    code: str, workspace: Workspace, packages: tuple[str, ...], limits: Limits
) -> ToolResult:
    async with sandboxed(packages, limits) as process:
        files = await workspace.listed()
        given, left_out = _choose(files, code, limits.disk_bytes // 2)
        sizes = [(name, file.record.size) for name, file in given.items()]
        await process.begin(code, sizes, _first_plot(left_out))
        for file in given.values():
            async for piece in workspace.stream(file):
                await process.send(piece)
        changes = await process.run()
        gone = [given[name] for name in dict.fromkeys(changes.deleted) if name in given]
        deleted = [file.name for file in gone if workspace.owns(file)]
        try:
            _check(changes, left_out, limits)
            workspace.require_room(dict.fromkeys(deleted) | dict(changes.files))
            written = {name: process.receive(size) for name, size in changes.files}
            stored = await workspace.change(written, deleted, seen=files)
        except (InvalidInput, LimitExceeded, UserError) as error:
            raise UserError(f"{error} No file was changed.") from None
    notes = {
        "Saved": [f"{file.name} ({file.record.size:,} bytes)" for file in stored],
        "Deleted": deleted,
        "Not deleted, because shared with other chats": [
            file.name for file in gone if not workspace.owns(file)
        ],
        "Not in the folder, for lack of room or an unusable name": left_out,
    }
    lines = [f"[{label}: {_some(names)}]" for label, names in notes.items() if names]
    output = "\n".join(filter(None, [process.printed.rstrip(), *lines]))
    attached = await workspace.attachments(stored)
    return ToolResult(shortened(output) or "It printed nothing.", attached)


def _choose(files: list[Entry], code: str, room: int) -> tuple[dict[str, Entry], list[str]]:
    """If not all fit, those that the program names come first, and then the newest."""

    def rank(file: Entry) -> tuple[bool, float]:
        return base_name(file.name) in code, file.record.modified

    given: dict[str, Entry] = {}
    left_out = []
    for file in sorted(files, key=rank, reverse=True):
        if _is_plain(file.name) and file.record.size <= room and len(given) < MOST_FILES:
            given[file.name] = file
            room -= file.record.size
        else:
            left_out.append(file.name)
    return given, left_out


def _first_plot(left_out: list[str]) -> int:
    """The program cannot see that these names are taken."""
    found = (re.fullmatch(r"plot-([0-9]{1,9})\.png", name) for name in left_out)
    return 1 + max((int(each[1]) for each in found if each), default=0)


def _is_plain(name: str) -> bool:
    return {"", ".", ".."}.isdisjoint(name.split("/"))


def _check(changes: Changes, left_out: list[str], limits: Limits) -> None:
    if len(changes.files) > MOST_FILES:
        raise LimitExceeded(f"A program may write {MOST_FILES} files.")
    if sum(size for _, size in changes.files) > limits.disk_bytes:
        raise LimitExceeded(f"A program may write {limits.disk_bytes:,} bytes.")
    if not all(_is_plain(name) for name, _ in changes.files):
        raise InvalidInput("A program may write only within its folder.")
    if len(names := {checked_path(name) for name, _ in changes.files}) < len(changes.files):
        raise InvalidInput("Two of the program's files have the same name.")
    # Or a program that adds a line to such a file would leave only that line.
    if unseen := sorted(names.intersection(left_out)):
        raise InvalidInput(
            f"{_some(unseen)} did not fit in the folder, and would be replaced. Use another name."
        )


def _some(names: list[str]) -> str:
    more = f", and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(names[:20]) + more
