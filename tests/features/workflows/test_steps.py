import asyncio
import re
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel, Field, SecretStr

from actors import App, Retry, StepContext, StepFailed, UserError, Workflow
from actors.errors import InvalidInput, LimitExceeded, NotFound, SetupError
from actors.features.workflows.run import Run
from actors.settings import Limits, Settings
from actors.testing import Sandbox
from tests.features.workflows.kit import Calls, Desk, app_of, heard, job, outcome, started, states

ONCE = Retry(attempts=1)


class Order(BaseModel):
    id: int = Field(alias="orderId")
    placed: datetime
    total: Decimal = Decimal(0)


@dataclass
class Point:
    x: int
    day: date


ORDER = Order(orderId=1, placed=datetime(2026, 1, 2, tzinfo=UTC))


def returning(value, annotation=None):
    def function():
        return value

    function.__annotations__ = {"return": annotation} if annotation else {}
    return function


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, ORDER),
        (list[Order], [ORDER]),
        (Point, Point(1, date(2026, 1, 2))),
        (tuple[int, set[str]], (1, {"a", "b"})),
        (dict[int, float], {1: 0.1}),
        (bytes, b"\xff\x00"),
        (int, 10**30),
        (Order | None, None),
        (str, "large " * 1000),
        (None, {"plain": [1, None, "é"]}),
    ],
)
async def test_a_result_comes_back_as_its_type_on_replay_too(annotation, value):
    seen = []

    async def run(self):
        seen.append(await self.step("make", returning(value, annotation)))
        await self.sleep("nap", 60)

    async with started(job(run)) as (roost, handle):
        await roost.restart(down_for=60)
        assert await outcome(roost, handle) == ("complete", None)
    assert seen == [value, value]
    assert {type(each) for each in seen} == {type(value)}


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (None, object(), "Its result cannot be stored"),
        (None, ORDER, "Annotate the return type"),
        (None, {1: 2}, "would not come back from JSON"),
        (float, float("nan"), "would not come back from JSON"),
        (SecretStr, SecretStr("s"), "would not come back from JSON"),
        (int, "many", "not of its annotated type: Input should be a valid integer"),
        (str, "x" * 60_000, "60,002 bytes; the limit is 50,000"),
    ],
)
async def test_a_result_that_cannot_be_stored_fails_its_step_at_once(annotation, value, said):
    async def run(self):
        await self.step("make", returning(value, annotation))

    settings = Settings(limits=Limits(state_bytes=100_000))
    async with started(job(run), settings=settings) as (roost, handle):
        state, error = await outcome(roost, handle)
        assert state == "failed"
        assert error.startswith("The step 'make' failed: ")
        assert said in error
        assert (await handle.status()).steps[0].attempts == 1


async def test_the_input_and_the_output_have_their_types():
    async def run(self, order: Order, *, times: int = 1) -> list[Order]:
        return [order] * times

    workflow = job(run)
    async with Sandbox(app_of(workflow)):
        handle = await workflow.start(ORDER.model_dump(by_alias=True), times=2)
        assert (await handle.wait()).output == [ORDER, ORDER]


@pytest.mark.parametrize(
    ("backoff", "times"),
    [("constant", [0, 10, 20, 30]), ("linear", [0, 10, 30, 60]), ("exponential", [0, 10, 30, 70])],
)
async def test_retries_wait_out_of_memory_and_keep_their_key(backoff, times):
    contexts = []

    async def flaky(context: StepContext, word: str) -> str:
        contexts.append(context)
        if context.attempt < 4:
            raise ConnectionError
        return word

    async def run(self):
        await self.step("try", flaky, "ok", retry=Retry(4, 10, backoff))
        return await self.step("other", flaky, word="ok", retry=Retry(4, 0))

    async with started(job(run)) as (roost, handle):
        await roost.advance(5)
        assert await states(handle) == {"try": "retrying"}
        await roost.advance(1.5)
        assert not roost.is_awake(Run, handle.id)
        await roost.advance(100)
        assert await outcome(roost, handle) == ("complete", "ok")
        step = (await handle.status()).steps[0]
    moments = [each.started for each in step.failed_attempts] + [step.ended]
    assert [(each - step.started).total_seconds() for each in moments] == times
    assert [each.attempt for each in contexts] == [1, 2, 3, 4] * 2
    keys = [each.key for each in contexts]
    assert keys == [keys[0]] * 4 + [keys[4]] * 4
    assert keys[0] != keys[4]


@pytest.mark.parametrize(
    ("error", "options", "attempts"),
    [
        (UserError("No."), {}, 1),
        (KeyError(), {"give_up_on": LookupError}, 1),
        (KeyError(), {"give_up_on": (OSError,)}, 3),
        (StopIteration(), {}, 3),
        (SystemExit(), {}, 3),
    ],
)
async def test_a_failed_step_raises_the_same_on_replay(error, options, attempts):
    caught = []

    def fail():
        raise error

    async def run(self):
        try:
            await self.step("fail", fail, retry=Retry(3, 0), **options)
        except StepFailed as failure:
            caught.append((failure.step, str(failure), failure.cause))
        await self.sleep("nap", 60)

    async with started(job(run)) as (roost, handle):
        await roost.restart(down_for=60)
        assert await outcome(roost, handle) == ("complete", None)
        assert (await handle.status()).steps[0].attempts == attempts
    first, replayed = caught
    assert first == replayed


async def test_a_step_that_takes_too_long_is_cancelled_and_retried():
    cancelled = []

    async def slow():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.append(True)

    async def run(self):
        await self.step("slow", slow, timeout=0.01, retry=Retry(2, 0))

    async with started(job(run)) as (roost, handle):
        error = "The step 'slow' failed after 2 attempts: It timed out after 0.01 s."
        assert await outcome(roost, handle) == ("failed", error)
    assert cancelled == [True, True]


@pytest.mark.parametrize("where", ["step", "run", "group", "exit", "cancelled"])
async def test_s9_an_unexpected_error_shows_only_an_id(where, caplog):
    async def fail():
        if where == "exit":
            sys.exit("MARKER")
        raise (asyncio.CancelledError if where == "cancelled" else RuntimeError)("MARKER")

    async def run(self):
        if where in ("run", "exit"):
            await fail()
        if where == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(self.step("fail", fail, retry=ONCE))
        await self.step("fail", fail, retry=ONCE)

    async with started(job(run)) as (roost, handle):
        ((state, error),) = await heard()
        shown = (await roost.http.get(f"/_roost/api/workflows/runs/{handle.id}")).text
    assert state == "failed"
    assert error in shown
    assert "MARKER" not in shown
    assert ".py" not in shown
    (id,) = re.findall(r"Internal error \(id (\w+)\)", error)
    assert re.search(rf"{id}.*\nTraceback(.|\n)*MARKER", caplog.text)


async def test_s9_an_error_meant_for_users_keeps_its_message():
    def refuse():
        raise UserError("That order has shipped.")

    async def run(self):
        await self.step("refund", refuse)

    async with started(job(run)):
        assert await heard() == [("failed", "That order has shipped.")]


async def test_plain_functions_run_side_by_side_off_the_event_loop():
    barrier = threading.Barrier(20, timeout=30)

    def meet(number: int) -> int:
        barrier.wait()
        return number

    async def run(self):
        return await asyncio.gather(*(self.step(f"meet {n}", meet, n) for n in range(20)))

    async with started(job(run)) as (_, handle):
        assert (await handle.wait()).output == list(range(20))


async def test_a_step_may_be_any_callable():
    class Doubler:
        async def __call__(self, number: int) -> tuple[int]:
            return (2 * number,)

    calls = Calls()

    async def run(self):
        return repr(
            [
                await self.step("object", Doubler(), 2),
                await self.step("partial", partial(calls.do, "p")),
                await self.step("lambda", lambda: calls.do((1,)), returns=tuple[int]),
                await self.step("built in", max, 1, 2),
                await self.step("class", Decimal, "1.5"),
                await self.step("agent", self.agent.greet, self.requester),
            ]
        )

    async with started(job(run)) as (roost, handle):
        expected = [(4,), "p", (1,), 2, Decimal("1.5"), ("d", "alice")]
        assert await outcome(roost, handle) == ("complete", repr(expected))


async def test_a_method_gets_its_context_in_the_right_place_whether_or_not_it_is_bound():
    class Bank:
        async def pay(self, amount: int, context: StepContext) -> tuple[int, str]:
            return amount, context.step

    async def run(self) -> list[tuple[int, str]]:
        return [
            await self.step("bound", Bank().pay, 1),
            await self.step("unbound", Bank.pay, Bank(), 2),
        ]

    async with started(job(run)) as (roost, handle):
        assert await outcome(roost, handle) == ("complete", [(1, "bound"), (2, "unbound")])


async def test_a_long_loop_replays_without_running_a_step_again():
    calls = Calls()

    async def run(self):
        total = 0
        for number in range(500):
            total += await self.step(f"add {number}", calls.do, number)
        await self.event("go")
        return total

    async with started(job(run)) as (roost, handle):
        await roost.settle(30)
        await roost.restart()
        await handle.send_event("go")
        assert await outcome(roost, handle) == ("complete", sum(range(500)))
    assert calls == list(range(500))


async def test_a_step_stores_the_same_amount_however_many_came_before():
    async def run(self):
        for number in range(1000, 3000):
            await self.step(f"step {number}", Calls().do, number)

    workflow, sizes = job(run), []
    async with Sandbox(app_of(workflow)) as roost:
        roost.store.after_commit = lambda commit: sizes.append(commit.changes.size)
        handle = await workflow.start()
        await roost.settle(60)
        assert (await handle.status(steps=False)).state == "complete"
    assert len(sizes) < 2020
    # Numbers gain a few bytes, and a commit now and then carries the size of the run's data.
    assert max(sizes[200:-20]) <= min(sizes[200:-20]) + 12


async def twice(self):
    for _ in range(2):
        await self.step("same", int)


async def nested(self):
    await self.step("outer", lambda: self.step("inner", int), retry=ONCE)


async def unstorable(self):
    def lock() -> threading.Event:
        raise AssertionError("It must not be called.")

    await self.step("lock", lock)


@pytest.mark.parametrize(
    ("run", "said"),
    [
        (twice, "The name 'same' is used twice"),
        (nested, "'inner' was begun inside the step 'outer'"),
        (unstorable, "The result of 'lock' cannot be stored as JSON"),
        (lambda self: self.step("a", Calls().do(1)), "not the result of calling it"),
        (lambda self: self.step("", int), "A step's name must be 1 to 200"),
        (lambda self: self.step(3, int), "not a int"),
        (lambda self: self.step("a", int, retry=3), "retry= takes a Retry"),
        (lambda self: self.step("a", int, timeout=-1), "timeout must be finite"),
        (lambda self: self.sleep("a", "5s"), "must be seconds or a timedelta"),
        (lambda self: self.sleep("a", 1e15), "after the year 9998"),
        (lambda self: self.approval("a", by="manager"), 'takes by=Role("name")'),
        (lambda self: self.progress("x" * 70_000), "the limit is 65,536"),
        (lambda self: self.child("a", dict), "The app has no workflow dict"),
        (lambda self: object(), "The run's output cannot be stored"),
    ],
)
async def test_a_mistake_in_the_code_fails_the_run_and_says_what_it_is(run, said):
    async with started(job(run)) as (roost, handle):
        state, error = await outcome(roost, handle)
    assert state == "failed"
    assert said in error


async def test_bad_input_is_refused_and_starts_nothing():
    async def run(self, text: str):
        return text

    workflow, unlisted = job(run), job(run, "unlisted")
    async with Sandbox(app_of(workflow), Settings(limits=Limits(state_bytes=10_000))) as roost:
        with pytest.raises(InvalidInput, match=r"Job cannot start.*text: Input should be a valid"):
            await Desk.named("d").begin(5)
        with pytest.raises(InvalidInput, match="missing its argument text"):
            await workflow.start()
        for start in (workflow.start, Desk.named("d").begin):
            with pytest.raises(LimitExceeded, match="The input is 6,0"):
                await start("x" * 6000)
        with pytest.raises(NotFound, match=r"Add it to App\(workflows=\)"):
            await unlisted.start("a")
        await roost.settle()
        assert await Desk.named("d").runs() == []
        assert await roost.store.agents(prefix="roost-run/", after="", limit=9) == []


def test_an_app_refuses_what_is_no_workflow():
    class Empty(Workflow):
        pass

    for workflows, said in [
        ([Desk], "subclasses of Workflow"),
        ([Empty], "needs a method run"),
        ([job(twice), job(twice)], "both have the kind 'job'"),
    ]:
        with pytest.raises(SetupError, match=said):
            App(workflows=workflows)
