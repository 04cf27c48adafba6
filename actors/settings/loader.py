"""Fills `Settings` from flags, then `ROOST_*` variables, then `roost.toml` beside the app.

Most of this module makes errors that name the flag, the variable or the line of each mistake.
"""

import contextlib
import difflib
import functools
import json
import operator
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from actors.errors import SetupError
from actors.settings import Settings

FILE_NAME = "roost.toml"

_PREFIX = "ROOST_"
# Not every `ROOST_*` variable is a setting. Only one this similar to a setting counts as a typo.
_TYPO_SIMILARITY = 0.8
_MAX_CANDIDATE_LINES = 50

Key = tuple[str | int, ...]


@dataclass(frozen=True)
class _Override:
    source: str
    key: tuple[str, ...]
    value: object


def load_settings(root: Path, **flags: object) -> Settings:
    """Load the settings of the app in the folder `root`. A flag that is `None` was not given.

    Raises `SetupError`, which names the source and the key of each mistake.
    """
    file = root / FILE_NAME
    values = _read(file)
    overrides = [
        *_variables(os.environ),
        *(
            _Override(f"--{k.replace('_', '-')}", (k,), v)
            for k, v in flags.items()
            if v is not None
        ),
    ]
    for override in overrides:
        _apply(override, values)
    try:
        settings = Settings.model_validate(values, context={"root": root})
    except ValidationError as error:
        problems = (_explain(details, file, overrides) for details in error.errors())
        raise SetupError("\n".join(problems)) from None

    if key := next(_booleans_read_as_numbers(values, settings), None):
        raise SetupError(f"{file}: `{key}`: must be a number, not true or false.")

    def resolve(path: Path | str, *key: str) -> Path:
        """A path in a flag or variable is relative to the current folder; others to the app's."""
        typed = any(override.key == key for override in overrides)
        return (Path.cwd() if typed else root) / os.path.expanduser(path)  # noqa: PTH111

    if (url := settings.storage.url) and "://" not in url:
        settings = settings.with_storage_url(resolve(url, "storage", "url").absolute())
    return settings.model_copy(update={"data_dir": resolve(settings.data_dir, "data_dir")})


def read_text(file: Path) -> str:
    """Read a file that people edit by hand. A missing file counts as empty."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise SetupError(f"{file} is not UTF-8 text (line {line}). Save it as UTF-8.") from None


def _booleans_read_as_numbers(values: dict[str, Any], parsed: Any) -> Iterator[str]:
    """Variables are text, so pydantic runs in its lax mode, in which it also reads true as 1."""
    for name, value in values.items():
        result = parsed.get(name) if isinstance(parsed, dict) else getattr(parsed, name, None)
        if isinstance(value, dict):
            yield from (f"{name}.{key}" for key in _booleans_read_as_numbers(value, result))
        elif isinstance(value, bool) and type(result) in (int, float):
            yield name


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}.") from None


def _variables(environment: Mapping[str, str]) -> Iterator[_Override]:
    for name, text in sorted(environment.items()):
        if not (name.startswith(_PREFIX) and text):
            continue
        if name.endswith("_PORT") and text.startswith("tcp://"):
            continue  # Kubernetes sets ROOST_PORT like this if there is a Service named roost.
        key = tuple(name.removeprefix(_PREFIX).lower().split("__"))
        if key[0] in Settings.model_fields:
            yield _Override(name, key, _parse(text))
        elif near := difflib.get_close_matches(key[0], Settings.model_fields, 1, _TYPO_SIMILARITY):
            raise SetupError(f"{name} is not a setting. Did you mean {_PREFIX}{near[0].upper()}?")


def _parse(text: str) -> object:
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text


def _apply(override: _Override, values: dict[str, Any]) -> None:
    for part in override.key[:-1]:
        values = values.setdefault(part, {})
        if not isinstance(values, dict):
            raise SetupError(f"{override.source}: `{part}` is not a table.")
    values[override.key[-1]] = override.value


def _explain(details: ErrorDetails, file: Path, overrides: Sequence[_Override]) -> str:
    """Describe one mistake. The value is left out, since it may be a password."""
    key, siblings = _locate(details["loc"])
    blamed = [o.source for o in overrides if key[: len(o.key)] == o.key]
    if not blamed and not file.exists():
        blamed = [o.source for o in overrides if key[:1] == o.key[:1]]
    source = blamed[-1] if blamed else _place_in(file, key)
    name = ".".join(map(str, key))

    if details["type"] == "extra_forbidden":
        return f"{source}: `{name}` is not a setting. {_suggest(str(key[-1]), siblings)}"
    if details["type"] == "missing":
        return f"{source}: `{name}` is missing."
    context = details.get("ctx", {})
    if details["type"] in ("union_tag_not_found", "union_tag_invalid"):
        tag = context["discriminator"].strip("'")
        choices = context.get("expected_tags")
        return (
            f"{source}: `{name}.{tag}` {f'must be one of {choices}' if choices else 'is missing'}."
        )
    is_table = details["type"] in ("model_type", "dict_type", "model_attributes_type")
    problem = "must be a table" if is_table else details["msg"].removeprefix("Value error, ")
    return f"{source}: {f'`{name}`: ' if name else ''}{problem.rstrip('.')}."


def _place_in(file: Path, key: Key) -> str:
    """tomllib gives no positions, so this finds the first line by which the key is defined."""
    names = [part for part in key if isinstance(part, str)]
    lines = read_text(file).split("\n")
    candidates = [n for n, line in enumerate(lines, 1) if names and names[-1] in line]
    for number in candidates[:_MAX_CANDIDATE_LINES]:
        with contextlib.suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
            functools.reduce(operator.getitem, names, tomllib.loads("\n".join(lines[:number])))
            return f"{file}, line {number}"
    return str(file)


def _suggest(word: str, choices: Iterable[str]) -> str:
    if word in Settings.model_fields:
        return f"`{word}` goes at the top, before any [table]."
    for table, field in Settings.model_fields.items():
        if word in getattr(field.annotation, "model_fields", ()):
            return f"`{word}` goes under [{table}]."
    near = difflib.get_close_matches(word.lower(), list(choices), 1)
    return f"Did you mean `{near[0]}`?" if near else f"The keys here are {', '.join(choices)}."


def _locate(location: Key) -> tuple[Key, list[str]]:
    """Turn an error's location into a key, and list the names allowed in that key's table."""
    key: list[str | int] = []
    names: list[str] = []
    kinds = _alternatives(Settings)
    for part in location:
        if len(kinds) > 1:
            # For a union, pydantic names the member that it tried. That is not part of the key.
            kinds = [kind for kind in kinds if _has_tag(kind, part)]
            continue
        if part != "[key]":
            key.append(part)
        kind = kinds[0] if kinds else None
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            names = list(kind.model_fields)
            field = kind.model_fields.get(str(part))
            kinds = _alternatives(field.annotation) if field else []
        elif get_args(kind):
            kinds = _alternatives(get_args(kind)[-1])
    return tuple(key), names


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def _has_tag(kind: Any, tag: str | int) -> bool:
    fields = getattr(kind, "model_fields", {}).values()
    return any(tag in get_args(field.annotation) for field in fields)
