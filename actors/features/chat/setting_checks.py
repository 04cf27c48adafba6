"""Finds mistakes in a chat's settings when the app starts, since each would spoil every reply."""

import inspect
from functools import cached_property
from typing import Any

from actors.agent.feature import Feature
from actors.errors import SetupError
from actors.features.tools import Tool

_MAKERS = ("as_tool", "fetch_tool", "file_tools", "python_tool")
_OTHER_NAMES = ("instruction", "system_prompt", "systemPrompt")


def check(cls: Any) -> None:
    features = getattr(cls, "features", None)
    for each in features if isinstance(features, list | tuple) else (features,):
        if isinstance(each, Tool):
            raise SetupError(f"{cls.__name__}.features has the tool {each.name}. Move it to tools.")
    if isinstance(cls.tools, Tool):
        raise SetupError(f"{cls.__name__}.tools must be a list. Put the tool in [ ].")
    names = set()
    for each in cls.tools if isinstance(cls.tools, list | tuple) else ():
        if mistake := _mistake_in(each):
            raise SetupError(f"{cls.__name__}.tools has {mistake}")
        # Anything else may be another framework's tool, for the class's own `on_chat`.
        if isinstance(each, Tool):
            if each.name in names:
                raise SetupError(f"{cls.__name__} has two tools with the name {each.name}.")
            names.add(each.name)


def check_for_own_loop(cls: Any) -> None:
    """For a class that leaves its replies to Roost. An `on_chat` may read its settings any way."""
    name = cls.__name__
    if not _is_text(cls.model or ""):
        raise SetupError(f"{name}.model must be the name of a model in roost.toml.")
    if not (_is_text(cls.instructions or "") or callable(cls.instructions)):
        raise SetupError(f"{name}.instructions must be one text, or a method that returns it.")
    for other in () if cls.instructions else _OTHER_NAMES:
        if hasattr(cls, other):
            raise SetupError(f"The model is never told {name}.{other}. Rename it to instructions.")
    for each in cls.tools if isinstance(cls.tools, list | tuple) else ():
        if not (isinstance(each, Tool) or inspect.isfunction(each) or inspect.ismethod(each)):
            raise SetupError(
                f"{name}.tools has a {type(each).__name__}. It takes functions and Roost's tools. "
                "Give another framework's tool to an agent of that framework, and run that with "
                "reply.generate() in on_chat."
            )


def _is_text(setting: object) -> bool:
    return isinstance(setting, str | property | cached_property)


def _mistake_in(item: Any) -> str | None:
    if isinstance(item, Feature):
        return f"the feature {type(item).__name__}. Move it to features."
    if isinstance(item, type) and hasattr(item, "as_tool"):
        return f"the class {item.__name__}. Write {item.__name__}.as_tool()."
    if isinstance(item, list | tuple) and any(isinstance(each, Tool) for each in item):
        return "a list within it. Put a * before that, as in [*file_tools()]."
    is_roosts = str(getattr(item, "__module__", "")).startswith("actors.")
    if is_roosts and getattr(item, "__name__", "") in _MAKERS:
        return f"{item.__name__} without its brackets. Write {item.__name__}()."
    return None
