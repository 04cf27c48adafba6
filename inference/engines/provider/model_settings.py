"""Checks a table's `model_settings`, since pydantic-ai ignores a name that it does not know."""

import difflib
import sys
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings
from typing_extensions import is_typeddict

_ANY_TYPE = ConfigDict(arbitrary_types_allowed=True)


def check_model_settings(given: dict[str, Any], model: Model) -> None:
    if not given:
        return
    names, common = _names_for(model), get_type_hints(ModelSettings)
    for name, value in given.items():
        if name not in names:
            near = difflib.get_close_matches(name, names, 1)
            hint = f" Did you mean `{near[0]}`?" if near else ""
            raise ValueError(f"`{name}` in model_settings is not a setting of this model.{hint}")
        try:
            TypeAdapter(common.get(name, Any), config=_ANY_TYPE).validate_python(value)
        except ValidationError as error:
            problems = "; or ".join(dict.fromkeys(each["msg"] for each in error.errors()))
            raise ValueError(f"`{name}` in model_settings is wrong: {problems}.") from None


def _names_for(model: Model) -> set[str]:
    """Each of pydantic-ai's model classes has a `TypedDict` of its settings in its own module."""
    return {
        name
        for kind in type(model).__mro__
        for title, each in vars(sys.modules[kind.__module__]).items()
        if title.endswith("Settings") and is_typeddict(each)
        for name in each.__annotations__
    }
