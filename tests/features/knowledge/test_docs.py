"""Runs the examples of docs/knowledge.md."""

import ast

from actors.testing import Sandbox
from tests.support.docs import examples


async def test_the_examples():
    app, use = examples("knowledge.md")
    exec(app, names := {"__name__": __name__})
    async with Sandbox(names["app"]) as names["roost"]:
        await eval(compile(use, "knowledge.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
