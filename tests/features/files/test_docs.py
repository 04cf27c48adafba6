"""Runs the examples of docs/files.md."""

import ast

import pytest

from actors import App, ClientFiles, rpc
from actors.errors import CallFailed
from tests.support.docs import examples


@pytest.fixture
async def page(start):
    """Its classes are defined first, and the other statements then run in a sandbox."""
    names = {"__name__": __name__}
    statements = [each for text in examples("files.md") for each in ast.parse(text).body]
    defining = (ast.ClassDef, ast.Import, ast.ImportFrom, ast.AsyncFunctionDef)

    async def run(body):
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        if running := eval(compile(ast.Module(body, []), "files.md", "exec", flags), names):
            await running

    await run([each for each in statements if isinstance(each, defining)])
    classes = [names[each.name] for each in statements if isinstance(each, ast.ClassDef)]
    names["roost"] = await start(app=App(classes))
    await run([each for each in statements if not isinstance(each, defining)])
    return names


async def test_the_examples(page):
    assert await page["Reports"].named("a b").write("q2", "") == (
        "/agents/reports/a%20b/_files/reports/q2.txt"
    )


async def test_the_library_indexes_refuses_and_forgets(page, start):
    class Library(page["Library"]):
        features = (ClientFiles(),)

        @rpc
        def words(self) -> dict:
            return dict(self.kv)

    roost = await start(app=App([Library]))
    library = await roost.connect(Library)
    await library.files.upload("a.txt", b"three short words")
    with pytest.raises(CallFailed, match="Only plain text"):
        await library.files.upload("a.png", b"")
    await roost.settle()

    assert await library.call("words") == {"a.txt": 3}
    await library.files.delete("a.txt")
    assert await library.call("words") == {}
