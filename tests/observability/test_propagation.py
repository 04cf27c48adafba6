"""One trace follows a call wherever its work goes."""

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from actors import Agent, App, ChatAgent, Retry, Role, User, Workflow, rpc, tool
from actors.testing import Call, Sandbox

GRACE = User("grace", roles=["manager"])


class Clerk(Agent):
    async def work(self) -> None:
        await self.ai.chat("Work", model="small")

    def rest(self) -> None: ...


class Researcher(ChatAgent):
    """Finds things out."""


class Talker(ChatAgent):
    tools = (Researcher.as_tool(),)

    @tool
    def plan(self) -> None:
        self.send(Clerk.named("c").rest)

    @tool
    def fail(self) -> None:
        raise OSError("A secret")


class Inner(Workflow):
    async def run(self) -> None:
        await self.step("ask", self.ask)

    async def ask(self) -> None:
        await Clerk.named("c").rest()


class Outer(Workflow):
    async def run(self) -> None:
        await self.approval("check", by=Role("manager"))
        await self.child("inner", Inner)


def weigh() -> int:
    return 3


class Desk(Clerk):
    @rpc
    async def begin(self, way: str) -> None:
        match way:
            case "call":
                await Clerk.named("c").work()
            case "send":
                self.send(Clerk.named("c").work)
            case "child":
                self.send(self.children.create(Clerk).work)
            case "queue":
                self.queue(self.work)
            case "schedule":
                self.schedule(self.work, after=60)
            case "retry":
                self.queue(self.stumble, retry=Retry(attempts=2))
            case "chat":
                self.send(Talker.named("t").respond, "Look it up")
            case "workflow":
                self.start_workflow(Outer)
            case "tools":
                await self.ai.chat("Weigh it", model="small", tools=[weigh])
            case "loop":
                self.schedule(self.tick, after=60)
            case "repeat":
                self.schedule(self.work, every=60)

    def stumble(self) -> None:
        raise OSError("A secret")

    async def tick(self) -> None:
        self.schedule(self.tick, after=60)
        await self.work()

    async def on_workflow_complete(self, run, output) -> None:
        await self.work()


app = App([Clerk, Researcher, Talker, Desk], workflows=[Inner, Outer])


async def begin(way, *answers):
    """Everything that waits is read back from the store, since the sandbox restarts."""
    async with Sandbox(app) as roost:
        roost.model.otherwise = lambda request: "Done."
        for answer in answers:
            roost.model.will(*answer)
        await (await roost.connect(Desk)).call("begin", way)
        for _ in range(3):
            await roost.settle()
            await roost.restart()
            await roost.advance(60)
            for request in await app.approvals(GRACE):
                await app.approvals.approve(request.id, by=GRACE)
        await roost.settle()


def outline(spans, parent=None, depth=0):
    """A line for each span that can be reached from a root, indented below its parent."""
    lines = []
    for span in spans:
        if span.parent == parent:
            error = span.attributes.get("error.type")
            lines.append("  " * depth + span.name + (f" ({error})" if span.failed else ""))
            lines += outline(spans, span.id, depth + 1)
    return lines


@pytest.mark.parametrize(
    ("way", "below"),
    [
        ("call", ["call clerk.work", "  chat small"]),
        ("send", ["send clerk.work", "  chat small"]),
        ("child", ["send clerk.work", "  chat small"]),
        ("queue", ["job desk.work", "  chat small"]),
        ("schedule", ["job desk.work", "  chat small"]),
        ("retry", ["job desk.stumble (OSError)"] * 2),
        (
            "workflow",
            [
                *("approval check", "child inner", "send desk._on_run_news", "  chat small"),
                *("step ask", "  call clerk.rest"),
            ],
        ),
    ],
)
async def test_a_trace_goes_on(trace, way, below):
    read = trace(1)
    await begin(way)

    (spans,) = await read()
    spans.sort(key=lambda span: span.name)  # A wait's span has the time of the sandbox's clock.
    assert outline(spans) == ["call desk.begin", *(f"  {line}" for line in below)]
    assert len(spans) == 1 + len(below)


async def test_it_goes_through_a_reply_its_tools_and_a_sub_agent(trace):
    read = trace(1)
    calls = [Call("plan", {})], [Call("fail", {})], [Call("ask_researcher", {"request": "Herons"})]
    await begin("chat", *calls)

    (spans,) = await read()
    assert outline(spans) == [
        "call desk.begin",
        "  send talker.respond",
        "    invoke_agent talker",
        "      chat default",
        "      execute_tool plan",
        "        send clerk.rest",
        "      chat default",
        "      execute_tool fail (OSError)",
        "      chat default",
        "      execute_tool ask_researcher",
        "        invoke_agent researcher",
        "          chat default",
        "      chat default",
    ]
    assert not any(word in repr(spans) for word in ("secret", "Herons", "Look it up", "Done."))

    known = {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}
    assert {key for span in spans for key in span.attributes if key.startswith("gen_ai")} <= known
    operations = {span.attributes.get(conventions.GEN_AI_OPERATION_NAME) for span in spans}
    names = conventions.GenAiOperationNameValues
    assert operations == {
        None,
        names.CHAT.value,
        names.EXECUTE_TOOL.value,
        names.INVOKE_AGENT.value,
    }
    assert {span.name for span in spans if span.is_client} == {"chat default"}


async def test_the_tools_of_a_plain_model_call_have_spans(trace):
    read = trace(1)
    await begin("tools", [Call("weigh", {})])

    (spans,) = await read()
    assert outline(spans)[1:] == ["  chat small", "  execute_tool weigh", "  chat small"]
    reasons = [span.attributes.get(conventions.GEN_AI_RESPONSE_FINISH_REASONS) for span in spans]
    assert reasons == [None, ["tool_calls"], None, ["stop"]]


@pytest.mark.parametrize(
    ("way", "first"),
    [
        ("loop", ["call desk.begin", "  job desk.tick", "    chat small"]),
        ("repeat", ["job desk.work", "  chat small"]),
    ],
)
async def test_work_that_comes_round_again_has_a_trace_each_time(trace, way, first):
    read = trace(1)
    await begin(way)

    traces = sorted(await read(), key=lambda spans: spans[0].started)
    assert outline(traces[0]) == first
    assert list(map(len, traces[1:])) == [2, 2]


async def test_a_trace_is_kept_or_dropped_whole_across_agents(trace):
    read = trace(0.5)
    async with Sandbox(app) as roost:
        roost.model.otherwise = lambda request: "Done."
        desk = await roost.connect(Desk)
        for _ in range(40):
            await desk.call("begin", "send")
        await roost.settle()

    sizes = list(map(len, await read()))
    assert 0 < len(sizes) < 40 and set(sizes) == {3}
