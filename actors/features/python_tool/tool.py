"""`python_tool()`: chooses the files for a run, and stores those that come back."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from actors.agent.feature import instance_of
from actors.errors import InvalidInput, LimitExceeded, SetupError
from actors.features.files.file import File
from actors.features.files.paths import base_name
from actors.features.files.workspace import Workspace, checked_folder
from actors.features.printed import shortened
from actors.features.python_tool import packages as known_packages
from actors.features.python_tool.process import Changes, Limits, Process, sandboxed
from actors.features.slots import Slots
from actors.features.tool_results import ToolResult
from actors.features.tools import Approval, Tool, ToolContext, as_tool
from actors.settings import MIB

MOST_FILES = 200
"""That go into a run, and that come out of one."""

_TRANSFER_SECONDS = 120
_slots = Slots("Python", in_all=8, for_each=2)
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
        async with _slots.one_for(instance_of(context.agent).id):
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
        given, left_out = _choose(workspace, await workspace.listed(), code, limits.disk_bytes // 2)
        # Opened together, they give the bytes whose sizes were listed, whatever changes meanwhile.
        streams = [workspace.files.stream(file.path) for file in given.values()]
        await process.begin(code, [(name, file.size) for name, file in given.items()])
        for stream in streams:
            async for piece in stream:
                await process.send(piece)
        changes = await process.run()
        _check(changes, workspace, limits)
        stored = await _store(changes, process, workspace)
    deleted = [name for name in changes.deleted if name in given]
    for name in deleted:
        await workspace.files.delete(given[name].path)
    notes = {
        "Saved": [f"{workspace.name(file)} ({file.size:,} bytes)" for file in stored],
        "Deleted": deleted,
        "Not in the folder, for lack of room or an unusable name": left_out,
    }
    lines = [f"[{label}: {_some(names)}]" for label, names in notes.items() if names]
    output = "\n".join(filter(None, [process.printed.rstrip(), *lines]))
    attached = await workspace.attachments(stored)
    return ToolResult(shortened(output) or "It printed nothing.", attached)


def _choose(
    workspace: Workspace, files: list[File], code: str, room: int
) -> tuple[dict[str, File], list[str]]:
    """If not all fit, those that the program names come first, and then the newest."""
    given: dict[str, File] = {}
    left_out = []
    for file in sorted(files, key=lambda f: (base_name(f.path) in code, f.modified), reverse=True):
        name = workspace.name(file)
        if _is_plain(name) and file.size <= room and len(given) < MOST_FILES:
            given[name] = file
            room -= file.size
        else:
            left_out.append(name)
    return given, left_out


def _is_plain(name: str) -> bool:
    return {"", ".", ".."}.isdisjoint(name.split("/"))


def _check(changes: Changes, workspace: Workspace, limits: Limits) -> None:
    try:
        if len(changes.files) > MOST_FILES:
            raise LimitExceeded(f"A program may write {MOST_FILES} files.")
        if sum(size for _, size in changes.files) > limits.disk_bytes:
            raise LimitExceeded(f"A program may write {limits.disk_bytes:,} bytes.")
        if not all(_is_plain(name) for name, _ in changes.files):
            raise InvalidInput("A program may write only within its folder.")
        workspace.require_room(dict(changes.files))
    except (InvalidInput, LimitExceeded) as error:
        raise type(error)(f"{error} No file was changed.") from None


async def _store(changes: Changes, process: Process, workspace: Workspace) -> list[File]:
    return [
        await workspace.files.put(workspace.path(name), process.receive(size))
        for name, size in changes.files
    ]


def _some(names: list[str]) -> str:
    more = f", and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(names[:20]) + more
