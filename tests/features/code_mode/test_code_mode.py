"""Code mode: calls from a program, approvals, crashes and limits."""

import asyncio
import itertools
import socket
from collections import Counter

import pytest

from actors import (
    Agent,
    App,
    Approval,
    ChatAgent,
    CodeMode,
    Tool,
    ToolContext,
    UserError,
    rpc,
    tool,
)
from actors.client import Chat
from actors.errors import SetupError
from actors.features.chat.conversation import INTERRUPTED
from actors.testing import Call, Sandbox
from tests.features.chat.looking import calls_in, status_of
from tests.features.mcp_client.remote import Remote, described
from tests.support.docs import examples
from tests.support.tool_use import files_in, reply_with_call, result_in, use
from tests.support.waiting import eventually

EFFECTS = []
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def send(to: str) -> str:
    """Send a letter."""
    EFFECTS.append(f"send {to}")
    await asyncio.sleep(0)
    return to.upper()


@tool(idempotent=True)
async def look(n: int, context: ToolContext) -> int:
    EFFECTS.append(f"look {n} {context.idempotency_key}")
    return 2 * n


async def crowd(size: int) -> int:
    """Returns once so many calls have begun, with the number that ran when this one began."""
    EFFECTS.append("begun")
    running = EFFECTS.count("begun") - EFFECTS.count("ended")
    await eventually(lambda: len(EFFECTS) >= size)
    EFFECTS.append("ended")
    return running


async def hang() -> None:
    EFFECTS.append("hanging")
    try:
        await asyncio.Event().wait()
    finally:
        EFFECTS.append("cancelled")


class Clerk(ChatAgent):
    features = (CodeMode(direct=["plain"], max_calls=100),)
    tools = (
        *(send, look, crowd, hang),
        *(Tool(name, run=lambda *_, name=name: name) for name in ("sum", "a-b", "a_b", "plain")),
        Tool("picture", run=lambda *_: PNG),
        Tool("locate"),
    )

    @tool(approval=Approval(when=lambda amount: amount > 100))
    def pay(self, amount: int, context: ToolContext) -> int:
        self.kv["paid"] = [*self.kv.get("paid", []), amount]
        if amount < 0:
            raise UserError("Not less than nothing.") if amount == -1 else KeyError("hush")
        return amount

    def paid(self) -> list[int]:
        return self.kv.get("paid", [])

    def stored(self) -> list[dict]:
        return self.messages

    def programs(self) -> list[str]:
        return self._roost.records("programs").fields()

    @rpc
    async def add_server(self, url: str) -> None:
        await self.mcp.add("far", url)


class Hasty(Clerk):
    features = (CodeMode(seconds=0.2),)


@pytest.fixture
async def roost():
    EFFECTS.clear()
    async with Sandbox(App([Clerk, Hasty])) as sandbox:
        yield sandbox


@pytest.fixture
def run(roost):
    return lambda code, cls=Clerk: use(roost, cls, "run_code", code=f"import asyncio\n{code}")


@pytest.fixture
def clerk(roost):
    return Clerk.named("default")


@pytest.fixture
async def chat(roost):
    async with Chat(await roost.connect(Clerk)) as chat:
        yield chat


def will_run(roost, code):
    roost.model.otherwise = lambda request: (
        Call("run_code", {"code": f"import asyncio\n{code}"})
        if request.last["content"] == "Go."
        else "Done."
    )


async def test_the_example_makes_51_calls_in_one_step():
    names = {"__name__": __name__}
    definition, program = [x for x in examples("code.md") if "overpaid" in x]
    exec(definition, names)
    async with Sandbox(App([names["Billing"]])) as roost:
        will_run(roost, program)
        async with Chat(await roost.connect(names["Billing"])) as chat:
            await chat.send("Go.")
            (asked,) = chat.approvals
            assert (asked.name, asked.input) == ("refund", {"customer": 7, "cents": 500})
            assert result_in(await chat.approve(asked.id)) == "500"

    first, second = roost.model.requests
    assert first.tools == ["run_code"]
    assert "async def refund(customer: int, cents: int)\\n    Pay money back." in str(first.body)
    assert [each["content"] for each in second.messages if each["role"] == "tool"] == ["500"]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("print('a')\n{'b': await look(1), 'c': (1, {2})}", 'a\n{"b":2,"c":[1,[2]]}'),
        ("f = look\n[await f(n=n) for n in range(3)]", "[0,2,4]"),
        ("[await sum_(), await a_b(), await a_b_(), sum([1])]", '["sum","a_b","a-b",1]'),
        ("x = 1", "It printed nothing, and has no value."),
        ("float('nan')", "nan"),
        ("send('a')\n1", "1\n[These calls were not made, because the program did not await them"),
        ("try:\n  await pay(-1)\nexcept RuntimeError as e:\n  print(e)", "Not less than nothing."),
    ],
)
async def test_what_the_model_is_told(run, clerk, code, told):
    assert (await run(code)).startswith(told)
    assert (await clerk.programs(), await clerk.paid()) == ([], [])


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("def (", "SyntaxError"),
        ("await plain()", "NameError: name 'plain' is not defined"),
        ("await look('x')", "n: Input should be a valid integer"),
        ("await look(1, 2)", "TypeError: look() takes 1 arguments, not 2"),
        ("await look(1, n=2)", "multiple values for n"),
        ("await pay(float('nan'))", "TypeError"),
        ("await pay(-2)", "Internal error (id "),
        ("await send('a')\n1 / 0", "zero\n[These calls succeeded, and are not undone: send (1)]"),
        ("await asyncio.gather(look('x'), send('a'))", "are not undone: send (1)]"),
        ("x = []\nwhile True: x.append('x' * 2**20 + str(len(x)))", "MemoryError"),
        ("x = 'x' * 9 * 2**20\nawait send('a')", "may hold 8,388,608 bytes"),
        ("[send('x' * 2**19) for _ in range(20)]", "may hold 8,388,608 bytes"),
        ("await send('x' * 2**21)", "The arguments of send: too large"),
        ("while True: print('x' * 100_000)", "printed more than"),
        ("while True: look(1)", "it may make 100 calls"),
        ("while True: await look(1)", "it may make 100 calls"),
        ("def f(): f()\nf()", "RecursionError"),
        ("await asyncio.sleep(1000)", "not supported"),
        ("while True:\n  try: nothing\n  except NameError: pass", "RuntimeError"),
    ],
)
async def test_a_failure_names_its_cause(run, code, told):
    result = await run(code)

    assert result.startswith("failed: ") and told in result
    assert len(result) < 21_000 and "hush" not in result


async def test_a_value_that_is_vast_only_when_written_is_refused(run):
    assert "too large" in await run("x = ['a' * 1000]\nfor _ in range(5): x = [x] * 1000\nx")


async def test_it_reaches_no_file_secret_or_server(run, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_SECRET", "hush")
    (secret := tmp_path / "secret").write_text("hush")
    assert "PermissionError" in await run(f"open({str(secret)!r}).read()")
    assert "not supported" in await run("import os\nos.getenv('TEST_SECRET')")
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket\nsocket.create_connection({server.getsockname()})"
        assert "ModuleNotFoundError" in await run(code)


@pytest.mark.parametrize(
    "code", ["while True: pass", "while True:\n  await look(1)\n  for _ in range(200_000): pass"]
)
async def test_time_runs_out_even_across_calls(run, code):
    told = await run(code, Hasty)

    assert "time limit exceeded" in told or "computed for 0.2 seconds" in told


async def test_calls_run_together_but_not_too_many(run):
    assert await run("max(await asyncio.gather(*[crowd(16) for _ in range(40)]))") == "16"
    assert EFFECTS.count("ended") == 40


async def test_files_in_results_reach_the_chat(roost):
    reply = await reply_with_call(roost, Clerk, "run_code", code="await picture()")

    assert [part["mediaType"] for part in files_in(reply)] == ["image/png"]
    assert roost.model.requests[0].tools == ["run_code", "plain"]


async def test_it_finds_and_calls_one_of_many_mcp_tools(roost, run):
    tools = [described(f"other-{n}", "Does something else. " * 5, a="string") for n in range(200)]
    async with Remote(tools=[*tools, described("whoami", "Names the account.")]).running() as far:
        await (await roost.connect(Clerk)).call("add_server", far.url)

        assert "async def far__whoami()" in await run("await search_tools('account')")
        assert (await run("await far__whoami()")).startswith("whoami by")
    assert len(str(roost.model.requests[0].body)) < 13_000


async def test_it_sleeps_through_approvals_and_goes_on_from_that_line(roost, chat, clerk):
    will_run(
        roost,
        """
import random
lucky = random.random()
print(lucky, await send('a'))
try:
    await pay(200)
except PermissionError as error:
    print(error)
print(lucky, await asyncio.gather(pay(300), pay(400), send('b')))
""",
    )
    assert status_of(await chat.send("Go.")) == "waiting"
    await roost.advance(7 * 86400)
    assert not roost.is_awake(Clerk)
    await chat.deny(chat.approvals[0].id, "Too much.")
    await eventually(lambda: len(chat.approvals), 2)
    await roost.settle()
    await roost.restart()
    for asked in chat.approvals:
        chat.approve(asked.id)
    await eventually(lambda: chat.messages[-1]["metadata"].get("status"), "completed")

    first, denied, last = result_in(chat.messages[-1]).splitlines()
    assert denied == "The call was denied, and did not run. Too much."
    assert last == f"{first.removesuffix(' A')} [300, 400, 'B']"
    assert [call.get("output") for call in calls_in(*chat.messages)[1:]] == [None, 300, 400]
    assert (EFFECTS, sorted(await clerk.paid())) == (["send a", "send b"], [300, 400])
    assert (await clerk.programs(), await clerk.stored()) == ([], chat.messages)


async def test_a_client_answers_a_call(roost):
    will_run(roost, "(await locate())['town']")
    async with Chat(await roost.connect(Clerk), tools={"locate": lambda: {"town": "Ely"}}) as chat:
        assert result_in(await chat.send("Go.")) == "Ely"


async def test_a_program_that_fails_withdraws_its_questions(roost, chat, clerk):
    will_run(roost, "await asyncio.gather(pay(200), look('x'))")

    assert status_of(await chat.send("Go.")) == "completed"
    assert [call["state"] for call in calls_in(*chat.messages)] == ["output-error", "output-denied"]
    assert await clerk.stored() == chat.messages


@pytest.mark.parametrize("how", ["writes again", "clears"])
async def test_a_waiting_program_is_forgotten_if_the_user(roost, chat, clerk, how):
    will_run(roost, "await pay(200)")
    await chat.send("Go.")
    assert await clerk.programs()

    await (chat.send("Never mind.") if how == "writes again" else clerk.clear_messages())
    await roost.settle()

    assert (await clerk.programs(), await clerk.paid()) == ([], [])


async def test_the_model_is_told_that_an_abandoned_program_had_effects(roost, chat):
    will_run(roost, "await send('a')\nawait pay(200)")
    await chat.send("Go.")
    await chat.send("Never mind.")

    assert "before it asked is not undone" in str(roost.model.requests[-1].messages)


async def test_stop_ends_a_program_and_its_calls(roost, chat, clerk):
    will_run(roost, "await hang()\nawait send('a')")
    reply = chat.send("Go.")
    await eventually(lambda: EFFECTS)
    await clerk.stop_reply()

    assert status_of(await reply) == "stopped"
    await eventually(lambda: EFFECTS, ["hanging", "cancelled"])
    assert await clerk.programs() == []


async def test_a_busy_program_holds_up_nobody(roost, chat, clerk):
    will_run(roost, "await send('a')\nwhile True: pass")
    reply = chat.send("Go.")
    await eventually(lambda: EFFECTS)

    assert await use(roost, Hasty, "run_code", code="await look(2)") == "4"
    await clerk.stop_reply()
    assert status_of(await reply) == "stopped"


KILLED = """
async def tried(call):
    try:
        return await call
    except RuntimeError as error:
        return str(error)

a = await tried(send('a'))
b = await asyncio.gather(look(1), tried(send('b')), tried(pay(5)))
[a, *b, await tried(pay(200)), await look(2)]
"""


async def test_no_tool_runs_twice_after_a_kill_at_any_commit(roost):
    will_run(roost, KILLED)
    interrupted = 0
    for commits in itertools.count(1):
        EFFECTS.clear()
        clerk = Clerk.named(name := str(commits))
        async with Chat(await roost.connect(Clerk, name)) as chat:
            await clerk.respond("Go.")
            roost.crash_after_commits(commits, Clerk)

            async def is_done(clerk=clerk, chat=chat):
                await roost.settle(0.05)
                if chat.approvals:
                    chat.approve(chat.approvals[0].id)
                last = (await clerk.stored())[-1]
                return last.get("metadata", {}).get("status") == "completed" and last

            results = eval(result_in(await eventually(is_done)))
        was_killed, roost.store.after_commit = roost.store.after_commit is None, None
        paid, effects = await clerk.paid(), Counter(EFFECTS)

        for result, expected in zip(results, ["A", 2, "B", 5, 200, 4], strict=True):
            assert result == expected or (result == INTERRUPTED and expected not in (2, 4))
        assert paid == [amount for amount in (5, 200) if amount in results]
        assert effects["send a"] <= 1 and effects["send b"] <= 1
        assert len([each for each in effects if each.startswith("look")]) == 2
        assert await clerk.programs() == []
        interrupted += INTERRUPTED in results
        if not was_killed:
            break
    assert commits > 10 and 0 < interrupted < commits / 2


def test_it_needs_a_chat():
    class Plain(Agent):
        features = (CodeMode(),)

    with pytest.raises(SetupError, match="must be a ChatAgent"):
        App([Plain]).check(".")
