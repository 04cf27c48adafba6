"""Finds mistakes in a class's `tools` when the app starts, since each would fail every reply."""

from typing import Any

from actors.agent.feature import Feature
from actors.errors import SetupError
from actors.features.tools import Tool

_MAKERS = ("as_tool", "fetch_tool", "file_tools", "python_tool")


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
