"""Another framework's agent, with the tools and instructions of the chat that runs it."""

from contextlib import asynccontextmanager
from itertools import count

import pytest

from actors import (
    App,
    Approval,
    ChatAgent,
    CodeMode,
    Role,
    ToolContext,
    User,
    UserError,
    tool,
)
from actors.client import Chat
from actors.errors import CallFailed
from actors.protocol.ui_messages import text_of
from actors.testing import Call, Sandbox
from tests.features.chat.frameworks.test_frameworks import outcomes, until_it_ends
from tests.support.docs import examples

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
KEYS = []


@pytest.fixture(params=["langgraph.md", "openai-agents.md"])
def page(request):
    names = {"__name__": __name__}
    for example in examples(request.param):
        exec(example, names)
    return names


@pytest.fixture
def clerk(page):
    class Helper(ChatAgent):
        """Helps."""

    class Clerk(page["Clerk"]):
        instructions = "Be brief."
        tools = (Helper.as_tool(),)

        @tool
        def add(self, config: int, context: ToolContext) -> dict:
            """Add to the total."""
            KEYS.append(context.idempotency_key)
            self.kv["total"] = self.kv.get("total", 0) + config
            if config < 0:
                raise UserError("Only more.")
            return {"total": self.kv["total"], "by": context.user.id}

        @tool
        def draw(self) -> bytes:
            return PNG

        @tool(approval=Approval(by=Role("manager")))
        def refund(self) -> None: ...

        @tool(client=True)
        def timezone(self) -> str: ...

    KEYS.clear()
    return Clerk


@asynccontextmanager
async def chatting(cls):
    async with (
        Sandbox(App(agents=[cls])) as roost,
        Chat(await roost.connect(cls, "ada", user=User("ada"))) as chat,
    ):
        yield roost, chat


def offered(request):
    return {each["function"]["name"] for each in request.body["tools"]}


@pytest.fixture
def farm(tmp_path):
    (path := tmp_path / "farm.md").write_text("# The gate\nIts code is ZX81.")
    return path


async def test_the_manuals_example_cites_and_remembers(page, farm):
    async with chatting(page["Clerk"]) as (roost, chat):
        roost.model.will(Call("search_documents", {"query": "gate"}))
        roost.model.will(Call("remember", {"text": "Keeps hens."})).will("ZX81.").will("Hens.")

        reply = await chat.send("What is the code?", files=[farm])
        await chat.clear()
        await chat.send("What do I keep?")

        first, second, _, last = roost.model.requests
        assert "Use search_documents" in str(first.last) and "ZX81" in second.last["content"]
        sources = [part["title"] for part in reply["parts"] if part["type"] == "source-document"]
        assert sources == ["farm.md, The gate"]
        assert "Keeps hens." in last.messages[0]["content"]


async def test_without_the_tools_the_model_is_not_sent_to_them(page, farm, tmp_path):
    class Shop(page["Shop"]):
        features = page["Clerk"].features

    (report := tmp_path / "report.pdf").write_bytes(b"%PDF-1.4")
    async with chatting(Shop) as (roost, chat):
        roost.model.will("ZX81.")

        await chat.send("What is the code?", files=[farm, report])

        told = str(roost.model.requests[0].messages)
        assert "Its code is ZX81." in told and "report.pdf. You cannot read it." in told
        assert "search_documents" not in told


async def test_a_method_is_a_turn_and_its_failures_reach_the_model(clerk):
    async with chatting(clerk) as (roost, chat):
        for amount in (2, -1, "many", 3):
            roost.model.will(Call("add", {"config": amount}))
        roost.model.will(Call("draw", {})).will("Done.")

        reply = await chat.send("Add.")

        told = [request.last["content"].replace(" ", "") for request in roost.model.requests[1:]]
        assert told[:2] == ['{"total":2,"by":"ada"}', "Onlymore."]
        assert told[2].startswith("Invalidarguments") and told[3] == '{"total":5,"by":"ada"}'
        assert len(set(KEYS)) == 3
        assert [p["mediaType"] for p in reply["parts"] if p["type"] == "file"] == ["image/png"]
        assert "Be brief." in roost.model.requests[0].messages[0]["content"]


async def test_tools_that_wait_are_left_out(clerk):
    class Coder(clerk):
        features = (CodeMode(direct=["add"]),)

    plain = {"charge", "add", "draw", "remember", "forget"}
    for cls, names in ((clerk, plain), (Coder, {"charge", "add"})):
        async with chatting(cls) as (roost, chat):
            roost.model.will("Hello.")
            await chat.send("Hello.")
            assert offered(roost.model.requests[0]) == names


async def test_no_crash_runs_a_call_twice(clerk):
    def model(request):
        return "Done." if request.last["role"] == "tool" else Call("add", {"config": 1})

    for commits in count(1):
        KEYS.clear()
        async with chatting(clerk) as (roost, chat):
            roost.model.otherwise = model
            roost.crash_after_commits(commits)
            chat.send("Add.")
            reply = await until_it_ends(roost, chat, lambda call: None)
            assert text_of(reply) == "Done." and len(outcomes(reply)) == 1 and len(KEYS) <= 1
            if roost.store.after_commit:  # The reply ended before that commit.
                break


async def test_a_call_outside_the_framework_says_what_to_do():
    class Direct(ChatAgent):
        @tool
        def ping(self) -> str:
            return "Pong."

        async def on_chat(self, reply):
            [ping] = await reply.langchain_tools()
            try:
                await ping.ainvoke({})
            except Exception as error:
                raise UserError(str(error)) from None

    async with chatting(Direct) as (_, chat):
        with pytest.raises(CallFailed, match="put it in a ToolNode"):
            await chat.send("Go.")
