"""A package that is installed only because another one needs it can disappear in any release."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.paths import REPO

PYPROJECT = tomllib.loads((REPO / "pyproject.toml").read_text())
SOURCES = [
    REPO / name for name in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
]
# The tests run without the extras, so the packages behind their modules cannot be looked up.
# Those that are not listed here have the same name as their module.
EXTRAS_BY_MODULE = {"pydantic_monty": ["pydantic-monty"], "piper": ["piper-tts"]}


def package_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_package_that_the_source_imports_is_declared():
    project = PYPROJECT["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {package_name(requirement) for each in lists for requirement in each}
    packages = {**packages_distributions(), **EXTRAS_BY_MODULE}
    files = [file for source in SOURCES for file in [*source.rglob("*.py")] or [source]]
    built_in = sys.stdlib_module_names | {source.stem for source in SOURCES}

    undeclared = {
        module: str(file.relative_to(REPO))
        for file in files
        for module in set(imported_modules(file)) - built_in
        if declared.isdisjoint(map(package_name, packages.get(module, [module])))
    }

    assert undeclared == {}
