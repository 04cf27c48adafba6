"""The pages that ship in the package. The package's build makes them from `web/`."""

from pathlib import Path
from typing import Literal, get_args

from actors.errors import SetupError

Page = Literal["starter", "assistant", "support", "mcp-chat", "playground", "console"]

_HERE = Path(__file__).parent


def built_in_page(name: Page) -> Path:
    """The folder of a page, for `App(static=)`. If it was not built, a page that says so."""
    if name not in get_args(Page):
        raise SetupError(f"There is no page {name!r}. There are: {', '.join(get_args(Page))}.")
    built = _HERE / "built" / name
    return built if built.is_dir() else _HERE / "unbuilt"
