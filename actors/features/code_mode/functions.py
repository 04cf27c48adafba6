"""Tools as the functions of a program: their names, their signatures, and the search among them."""

import builtins
import keyword
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from actors.features.tool_search import best_matches
from actors.features.tools import Json, Tool, ToolContext

_SEARCH = "search_tools"
_MOST_LISTED = 8000
"""Characters of signatures in the model's prompt. The rest are found by search."""
_MOST_NAMED = 2000
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_MANUAL = """\
Run a Python program that calls tools, and get what it prints and the value of its last \
expression. Do the whole task in one program if you can, and return only what you need. Each tool \
is an async function: `result = await name(argument=1)`. To make several calls at once, use \
`await asyncio.gather(...)`. Results are JSON values. A failed call raises RuntimeError, and one \
that a person denies raises PermissionError. You can import asyncio, collections, datetime, json, \
math and re. There are no files, network or sleeping, and variables do not last between programs."""


class Functions:
    def __init__(self, tools: Iterable[Tool]) -> None:
        query = {"type": "object", "properties": {"query": {"type": "string"}}}
        about = "Find tools by keywords. Gives the signatures of the best matches."
        search = Tool(_SEARCH, about, query | {"required": ["query"]}, self._find, idempotent=True)
        self.tools: dict[str, Tool] = {_SEARCH: search}
        """By the name that a program uses."""
        for tool in sorted(tools, key=lambda each: not each.name.isidentifier()):
            name = tool.name.replace("-", "_")
            name = f"_{name}" if name[0].isdigit() else name
            while name in self.tools or keyword.iskeyword(name) or hasattr(builtins, name):
                name += "_"
            self.tools[name] = tool

    def manual(self) -> str:
        """What the model is told: as many signatures as fit, and the names of the others."""
        listed, unlisted, room = [], [], _MOST_LISTED
        for name in list(self.tools)[1:]:
            if len(text := self._signature(name)) <= room:
                listed.append(text)
                room -= len(text)
            else:
                unlisted.append(name)
        if unlisted:
            names = ", ".join(unlisted)
            names = names if len(names) <= _MOST_NAMED else f"{names[:_MOST_NAMED]}…"
            listed.append(self._signature(_SEARCH))
            listed.append(f"Search to see how to call these {len(unlisted)} other tools: {names}")
        return "\n\n".join([_MANUAL, *listed])

    def arguments(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Json:
        """Raises `TypeError`, as the call of a Python function would."""
        parameters = list(_properties(self.tools[name].parameters))
        if len(args) > len(parameters):
            raise TypeError(f"{name}() takes {len(parameters)} arguments, not {len(args)}")
        positional = dict(zip(parameters, args, strict=False))
        if repeated := positional.keys() & kwargs.keys():
            raise TypeError(f"{name}() got multiple values for {', '.join(sorted(repeated))}")
        return positional | dict(kwargs)

    async def _find(self, arguments: Json, context: ToolContext) -> str:
        names = {id(tool): name for name, tool in self.tools.items()}
        found = best_matches(list(self.tools.values())[1:], str(arguments.get("query", "")))
        signatures = [self._signature(names[id(tool)]) for tool in found]
        return "\n\n".join(signatures) or "No tool matches. Try other words."

    def _signature(self, name: str) -> str:
        """Whatever Python's own types cannot say is given as its JSON schema."""
        tool = self.tools[name]
        required = tool.parameters.get("required")
        parameters, notes = [], [tool.description]
        for parameter, schema in _properties(tool.parameters).items():
            rest = dict(schema) if isinstance(schema, dict) else {}
            kind = _TYPES.get(str(rest.get("type")))
            if kind:
                del rest["type"]
            text = f"{parameter}: {kind}" if kind else parameter
            if not (isinstance(required, list) and parameter in required):
                text += f" = {rest.pop('default')!r}" if "default" in rest else " = ..."
            parameters.append(text)
            rest.pop("title", None)
            about = [rest.pop("description", ""), _json(rest) if rest else ""]
            if any(about):
                notes.append(f"{parameter}: {' '.join(map(str, filter(None, about)))}")
        if shared := tool.parameters.get("$defs"):
            notes.append(f"$defs: {_json(shared)}")
        lines = "\n".join(filter(None, notes)).splitlines()
        head = f"async def {name}({', '.join(parameters)})"
        return "\n    ".join([head, *lines])


def _properties(schema: Json) -> Json:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
