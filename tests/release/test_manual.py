"""The manual is whole and true to the code, and `roost docs` serves it."""

import inspect
import re
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name
from typing import get_overloads

import pytest
from mcp import Client, StdioServerParameters

from actors import Agent, UserError
from actors.cli import manual
from tests.support.mcp_clients import ERAS, text_of
from tests.support.paths import REPO

PAGES = sorted((REPO / "docs").glob("*.md"))
API = dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", manual.pages()["api.md"], re.M | re.S))
ENTRY = re.compile(r"`(await )?@?(\w+)(?:\((.*?)\))?`")
FILLED_IN_BY_ROOST = {"check", "holder", "in_turn", "suspends", "key", "unrestricted"}


def links(file):
    prose = re.sub(r"```.*?```", "", file.read_text(), flags=re.S)
    return [link for link in re.findall(r"\]\((.*?)\)", prose) if "://" not in link]


def anchors(file):
    prose = re.sub(r"```.*?```", "", file.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for file in (*PAGES, *REPO.glob("*.md"), REPO / "llms.txt"):
        for link in links(file):
            path, _, anchor = link.partition("#")
            target = file.parent / path if path else file
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{file.name}: {link}")

    assert broken == []


@pytest.mark.parametrize("index", ["README.md", "docs/README.md", "llms.txt"])
def test_each_index_has_every_page(index):
    listed = {Path(link).name for link in links(REPO / index)}

    assert {page.name for page in PAGES} - listed <= {"README.md"}


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["version"]

    assert re.search(r"^## (\S+)", (REPO / "CHANGELOG.md").read_text(), re.M)[1] == version


def entries(owner):
    """A module's names are in the first cell of a row, and a class's members in the second."""
    cell = 1 if inspect.ismodule(resolve_name(owner)) else 2
    rows = [line.split("|") for line in API[owner].splitlines() if line.startswith("|")]
    return [entry for row in rows for entry in ENTRY.finditer(row[cell])]


def public_names(owner):
    if inspect.ismodule(owner) and hasattr(owner, "__all__"):
        return set(owner.__all__)
    if inspect.ismodule(owner):
        return {name for name, value in vars(owner).items() if isinstance(value, type)}
    if owner is Agent:
        return {name for name in dir(owner) if name[0] != "_"}
    classes = [cls for cls in owner.__mro__ if cls not in Agent.__mro__]
    names = {name for cls in classes for name in (*vars(cls), *inspect.get_annotations(cls))}
    return {name for name in names if name[0] != "_"} - {"features"}


@pytest.mark.parametrize("owner", API)
def test_the_reference_has_each_public_name_and_no_other(owner):
    assert {entry[2] for entry in entries(owner)} == public_names(resolve_name(owner))


@pytest.mark.parametrize("owner", API)
def test_the_reference_has_the_real_parameters(owner):
    for entry in entries(owner):
        if entry[3] is None:
            continue
        function = getattr(resolve_name(owner), entry[2])
        if entry[0].startswith("`@") and (overloads := get_overloads(function)):
            function = overloads[-1]
        written = inspect.signature(eval(f"lambda {entry[3]}: None")).parameters
        real = {
            name: parameter
            for name, parameter in inspect.signature(function).parameters.items()
            if name != "self" and (name in written or name not in FILLED_IN_BY_ROOST)
        }

        assert list(written) == list(real), entry[0]
        assert bool(entry[1]) == inspect.iscoroutinefunction(function), entry[0]
        for name, parameter in written.items():
            assert parameter.default in (..., real[name].default), entry[0]
            assert real[name].kind in (parameter.kind, parameter.POSITIONAL_ONLY), entry[0]


@pytest.mark.parametrize(
    ("question", "page"),
    [
        ("run something every morning in a time zone with cron", "jobs.md"),
        ("How do I rotate the secret key?", "security.md"),
        ("migrate_state", "agents.md"),
        ('Sentinel" AND (failover* NEAR', "redis.md"),
    ],
)
async def test_a_question_finds_its_page(question, page):
    assert f"## {page}: " in await manual.look_up(question)


async def test_a_search_that_finds_nothing_says_so():
    for query in ("zzyzx", '"*', ""):
        with pytest.raises(UserError, match="none of these words"):
            await manual.look_up(query)


def test_a_comment_in_an_example_is_no_heading():
    page = "# A\n\n## B\n\n```python\n# app.py\n```\n\n### C\n\nc\n\n## D\n\nd"

    assert [title for title, _ in manual.sections(page)] == ["A > B", "A > B > C", "A > D"]


@pytest.mark.parametrize("era", ERAS)
async def test_the_official_client_reads_the_manual(era):
    command = StdioServerParameters(command=sys.executable, args=["-Pm", "actors.cli", "docs"])
    async with Client(command, mode=era) as client:
        tools = (await client.list_tools()).tools
        found = await client.call_tool("search_manual", {"query": "sqlite-vec", "limit": 1})
        page = await client.call_tool("read_page", {"page": "jobs.md#failures"})
        outside = await client.call_tool("read_page", {"page": "../README.md"})
        index = await client.read_resource("manual://pages/README.md")

    assert {tool.name for tool in tools} == {"search_manual", "read_page"}
    assert text_of(found).startswith("## storage.md: SQL and kv > SQL\n")
    assert text_of(page) == (REPO / "docs/jobs.md").read_text()
    assert outside.is_error and "There is no such page" in text_of(outside)
    assert index.contents[0].text.startswith("# The manual")
