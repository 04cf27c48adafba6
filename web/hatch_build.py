"""The package's build hook: it builds the pages, and packs them with the manual and templates."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# By pattern, so that the data and the secrets of an example that has been run stay out.
_RESOURCES = (
    "cluster.yaml",
    "deploy/aws-stack.yaml",
    "docs/*.md",
    "examples/*/*.py",
    "examples/*/roost.toml",
    "templates/**/*.py",
    "templates/*/*.*",
    "templates/*/web/*.*",
    "web/src/**/*.*",
    "web/public/*",
    "web/*.json",
    "web/vite.shared.js",
    "web/.npmrc",
)


class Pages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        toolchain = runpy.run_path(str(root / "web" / "toolchain.py"))
        toolchain["build"]()
        if version == "editable":
            return
        packed = build_data["force_include"]
        packed[str(toolchain["BUILT"])] = "actors/web/built"
        for file in (
            file for pattern in _RESOURCES for file in root.glob(pattern) if file.is_file()
        ):
            packed[str(file)] = f"actors/web/resources/{file.relative_to(root).as_posix()}"
