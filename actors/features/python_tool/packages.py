"""Finds the files of the chosen packages, so that the sandbox gets those and no others."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from actors.errors import SetupError

USUAL = ("matplotlib", "numpy", "openpyxl", "pandas", "pillow", "scipy")


def installed(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if any(metadata.distributions(name=name)))


def check(names: Iterable[str]) -> None:
    for name in names:
        try:
            is_there = installed([Requirement(name).name])
        except InvalidRequirement:
            raise SetupError(f"python_tool: {name!r} is not the name of a package.") from None
        if not is_there:
            raise SetupError(f'python_tool: {name} is not installed. Run: uv add "{name}"')


@cache
def contents(names: tuple[str, ...]) -> dict[str, Path]:
    """What these packages and those that they require have in `site-packages`, by name."""
    found: dict[str, Path] = {}
    seen: set[tuple[str, str]] = set()
    wanted = list(map(Requirement, names))
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        extras = [extra for extra in ("", *requirement.extras) if (name, extra) not in seen]
        if not (extras and installed([name])):
            continue
        seen.update((name, extra) for extra in extras)
        package = metadata.distribution(name)
        for top in {file.parts[0] for file in package.files or ()} - {"..", "/", "__pycache__"}:
            if (path := Path(str(package.locate_file(top)))).exists():
                found[top] = path
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or any(needed.marker.evaluate({"extra": x}) for x in extras):
                wanted.append(needed)
    return found
