"""`Skills`, which lists skills in a chat's instructions and gives the model a tool to read them."""

import asyncio
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from actors.agent.feature import Feature
from actors.errors import LimitExceeded, NotFound, SetupError
from actors.features.reading_tools.texts import MOST_BYTES, portion, text_in
from actors.features.skills.catalog import Skill, skills_in
from actors.features.tools import Tool, ToolContext, as_tool, instruction_source, tool_source

_INSTRUCTIONS = (
    "You have these skills. When a task fits one, first call read_skill with its name, and then "
    "follow what it says."
)
_MOST_LISTED_FILES = 100


class Skills(Feature[Any]):
    """Folders with a `SKILL.md`. The model sees each one's description, and reads it on demand."""

    def __init__(self, folder: str | Path) -> None:
        module = sys._getframe(1).f_globals
        file, depth = module.get("__file__"), module.get("__name__", "").count(".")
        depth += "__path__" in module
        # An agent's process does not run in the app's folder, so the source has to lead there.
        near = Path(file).resolve().parents[: depth + 1] if file else ()
        self._places = [each / folder for each in (*near, Path.cwd())]

    def check(self, cls: type) -> None:
        self._skills  # noqa: B018

    @cached_property
    def _skills(self) -> dict[str, Skill]:
        if not (folder := next((each for each in self._places if each.is_dir()), None)):
            raise SetupError(f"Skills: there is no folder {self._places[0]}.")
        return skills_in(folder)

    @instruction_source
    def listing(self) -> str:
        lines = [f"- {skill.name}: {skill.description}" for skill in self._skills.values()]
        return "\n".join([_INSTRUCTIONS, *lines])

    @tool_source
    def tools(self) -> list[Tool]:
        return [replace(as_tool(self.read_skill), idempotent=True)]

    async def read_skill(
        self, name: str, context: ToolContext, file: str = "", start: int = 0
    ) -> str:
        """Get a skill's instructions, or else one of the files that they mention."""
        if not (skill := self._skills.get(name)):
            raise NotFound(f"There is no skill {name:.100}. There are: {', '.join(self._skills)}.")
        files, file = await asyncio.to_thread(skill.files), file.replace("\\", "/")
        names = ", ".join(list(files)[:_MOST_LISTED_FILES])
        if (file := file.removeprefix("./")).lower() in ("", "skill.md"):
            others = f"\n\n[The skill's files: {names}]" if files else ""
            return portion(await asyncio.to_thread(skill.instructions) + others, start)
        if file not in files:
            raise NotFound(f"The skill has no file {file:.200}. It has: {names or 'none'}.")
        if files[file].stat().st_size > MOST_BYTES:
            raise LimitExceeded(f"{file} has more than {MOST_BYTES:,} bytes.")
        data = await asyncio.to_thread(files[file].read_bytes)
        return portion(await text_in(data, file, context), start)
