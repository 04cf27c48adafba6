"""The part of an agent's files that a model's tools work on."""

import base64

from actors.agent.feature import instance_of
from actors.errors import InvalidInput, SetupError
from actors.features.files.api import Files
from actors.features.files.client_files import ClientFiles, client_files_in
from actors.features.files.directory import Directory
from actors.features.files.file import File
from actors.features.files.paths import base_name, checked_path, checked_prefix
from actors.features.files.records import Totals
from actors.features.tool_results import MOST_FILE_BYTES, ResultFile
from actors.features.tools import ToolContext

_MOST_ATTACHED = 20
_MOST_EMBEDDED_BYTES = 64 * 1024
"""For a file that is no picture, since a model is given the whole text of an embedded one."""
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def checked_folder(folder: str) -> str:
    """With a slash at its end, so that `notes` does not include `notes-private`."""
    try:
        folder = checked_prefix(folder)
    except InvalidInput as error:
        raise SetupError(f"folder=: {error}") from None
    return folder and folder.removesuffix("/") + "/"


class Workspace:
    """A *name* is a file's path without the folder."""

    def __init__(self, context: ToolContext, folder: str) -> None:
        if context.agent is None:
            raise SetupError("A tool that works on files must be called by an agent's model.")
        self._instance = instance_of(context.agent)
        self._folder = folder
        self.files = Files.of(context.agent)
        self._served = client_files_in(self._instance.definition.features)

    def path(self, name: str) -> str:
        return self._folder + checked_path(name)

    def name(self, file: File) -> str:
        return file.path.removeprefix(self._folder)

    async def listed(self) -> list[File]:
        return await self.files.list(self._folder)

    def require_room(self, sizes: dict[str, int]) -> None:
        """A model may store as much as a client may. `sizes` has the new files, by name."""
        catalog = self._instance.get(Directory).catalog
        after: Totals = catalog.totals()
        for name, size in sizes.items():
            after = after.replacing(catalog.find(self.path(name)), size)
        (self._served or ClientFiles()).require_room(catalog.totals(), after)

    async def attachments(self, files: list[File]) -> list[ResultFile]:
        """These files as parts of a reply. Pictures are embedded, so that the model sees them."""
        attached, room = [], MOST_FILE_BYTES
        for file in files[:_MOST_ATTACHED]:
            is_picture = file.media_type in PICTURES and file.size > 0
            is_served = self._served is not None and self._served.may_read(file.path)
            is_small = is_picture or (not is_served and file.size <= _MOST_EMBEDDED_BYTES)
            if is_small and file.size <= room:
                room -= file.size
                encoded = base64.b64encode(await self.files.read(file.path)).decode()
                url = f"data:{file.media_type};base64,{encoded}"
            elif is_served:
                url = self.files.url(file.path)
            else:
                continue
            attached.append(ResultFile(file.media_type, url, base_name(file.path)))
        return attached
