"""`file_tools()`: a model lists, reads, writes, edits and deletes the agent's files."""

from dataclasses import replace

from actors.errors import Forbidden, InvalidInput, LimitExceeded, NotFound
from actors.features.files.workspace import PICTURES, Entry, Workspace, checked_folder
from actors.features.reading_tools.texts import MOST_BYTES, portion, text_in
from actors.features.tool_results import ToolResult
from actors.features.tools import Approval, Tool, ToolContext, as_tool


def file_tools(
    *, folder: str = "", readonly: bool = False, approval: Approval | bool = False
) -> list[Tool]:
    """Tools for the agent's files within `folder`. `approval` is for those that change a file."""
    tools = _FileTools(checked_folder(folder))
    reading = [replace(as_tool(x), idempotent=True) for x in (tools.list_files, tools.read_file)]
    # In a turn, two edits of one file cannot undo each other, and each commits with its result.
    changing = [
        replace(as_tool(each), approval=approval, in_turn=True, idempotent=True)
        for each in (tools.write_file, tools.edit_file, tools.delete_file)
    ]
    return reading if readonly else [*reading, *changing]


class _FileTools:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    async def list_files(self, context: ToolContext, prefix: str = "", start: int = 0) -> str:
        """List the files whose paths begin with the prefix, with their sizes."""
        files = await Workspace(context, self._folder).listed(prefix)
        lines = [f"{file.name} ({file.record.size:,} bytes)" for file in files]
        return portion("\n".join(lines) or "There are no such files.", start)

    async def read_file(self, path: str, context: ToolContext, start: int = 0) -> ToolResult:
        """Get the text of a file or document, or see a picture."""
        workspace = Workspace(context, self._folder)
        file = await _existing(workspace, path)
        if file.record.media_type in PICTURES and (shown := await workspace.attachments([file])):
            return ToolResult(f"{path} is a picture.", shown)
        return ToolResult(
            portion(await text_in(await _read(workspace, file), path, context), start)
        )

    async def write_file(self, path: str, text: str, context: ToolContext) -> ToolResult:
        """Save text as a file, in place of any that has this path. The user can download it."""
        return await _save(Workspace(context, self._folder), path, text)

    async def edit_file(self, path: str, old: str, new: str, context: ToolContext) -> ToolResult:
        """Replace a passage that occurs exactly once in a text file."""
        workspace = Workspace(context, self._folder)
        file = await _existing(workspace, path)
        try:
            text = (await _read(workspace, file)).decode()
        except UnicodeDecodeError:
            raise InvalidInput(f"{path} is not UTF-8 text. Write the whole file instead.") from None
        if "\r\n" in text and text.count("\r\n") == text.count("\n"):
            old, new = (each.replace("\r\n", "\n").replace("\n", "\r\n") for each in (old, new))
        if not old or (count := text.count(old)) == 0:
            raise InvalidInput(f"{path} does not contain that passage.")
        if count > 1:
            raise InvalidInput(f"{path} has that passage {count} times. Give a longer one.")
        return await _save(workspace, path, text.replace(old, new), file.record.media_type)

    async def delete_file(self, path: str, context: ToolContext) -> str:
        """Delete a file."""
        workspace = Workspace(context, self._folder)
        if not workspace.owns(await _existing(workspace, path)):
            raise Forbidden(f"{path} is shared with this chat, and cannot be deleted from here.")
        await workspace.change({}, [path])
        return f"Deleted {path}."


async def _existing(workspace: Workspace, name: str) -> Entry:
    if (file := await workspace.find(name)) is None:
        raise NotFound(f"There is no file {name}. Use list_files to see which there are.")
    return file


async def _read(workspace: Workspace, file: Entry) -> bytes:
    if (size := file.record.size) > MOST_BYTES:
        raise LimitExceeded(f"It has {size:,} bytes, and this tool reads {MOST_BYTES:,}.")
    return await workspace.read(file)


async def _save(
    workspace: Workspace, name: str, text: str, media_type: str | None = None
) -> ToolResult:
    data = text.encode()
    saved = await workspace.change({name: data}, media_type=media_type)
    return ToolResult(f"Saved {name} ({len(data):,} bytes).", await workspace.attachments(saved))
