"""Finds the skills in a folder, and reads what each `SKILL.md` says of itself."""

import re
from pathlib import Path
from typing import NamedTuple

from actors.errors import SetupError
from actors.features.knowledge.formats.text import decoded

_MOST_DESCRIPTION = 1024
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_UNQUOTED = re.compile(r"^(description:)[ \t]+(?=[^\s\"'|>])", re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    """Of its `SKILL.md`."""

    def instructions(self) -> str:
        return _split(self.path)[1].strip()

    def files(self) -> dict[str, Path]:
        """The others in its folder, except those that are hidden or are links that lead out."""
        folder = self.path.parent.resolve()
        return {
            name.as_posix(): path
            for path in sorted(folder.rglob("*"))
            if _is_shown(name := path.relative_to(folder))
            and name != Path(self.path.name)
            and path.is_file()
            and path.resolve().is_relative_to(folder)
        }


def skills_in(folder: Path) -> dict[str, Skill]:
    """The folder may be one skill, or hold skills, or hold groups of them."""
    skills: dict[str, Skill] = {}
    for skill in map(_read, _definitions(folder, depth=3)):
        if (other := skills.setdefault(skill.name, skill)) is not skill:
            raise SetupError(f"{other.path} and {skill.path} are both named {skill.name}.")
    if not skills:
        raise SetupError(f"{folder} has no skills. Each is a folder with a SKILL.md.")
    return skills


def _definitions(folder: Path, depth: int) -> list[Path]:
    entries = sorted(each for each in folder.iterdir() if _is_shown(Path(each.name)))
    if own := [each for each in entries if each.name.lower() == "skill.md"]:
        return own[:1]
    below = [each for each in entries if each.is_dir()] if depth else []
    return [found for each in below for found in _definitions(each, depth - 1)]


def _is_shown(name: Path) -> bool:
    return not any(
        part.startswith(".") or part in ("__pycache__", "__MACOSX") for part in name.parts
    )


def _split(path: Path) -> tuple[str, str]:
    text = re.sub(r"\r\n?", "\n", decoded(path.read_bytes()) or "")
    if not (found := _FRONT_MATTER.match(text)):
        raise SetupError(f"{path} must begin with a name and a description, between lines of ---.")
    return found[1], text[found.end() :]


def _read(path: Path) -> Skill:
    import yaml

    # People write `description: Use when: ...` and `issue #1`, which YAML refuses or cuts short.
    front = _UNQUOTED.sub("\\1 >-\n ", _split(path)[0].replace("\xa0", " "))
    try:
        fields = yaml.load(front, yaml.BaseLoader)  # It makes nothing but text, lists and dicts.
    except yaml.YAMLError as error:
        raise SetupError(f"{path} does not begin with valid YAML: {error}") from None
    fields = fields if isinstance(fields, dict) else {}
    name, description = fields.get("name") or path.parent.name, fields.get("description")
    if not (isinstance(name, str) and isinstance(description, str) and description.strip()):
        raise SetupError(f"{path} needs a description, as text, that says when to use the skill.")
    return Skill(" ".join(name.split()), " ".join(description.split())[:_MOST_DESCRIPTION], path)
