"""`Workflow`, the class that apps build on. Its methods check their arguments and delegate."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from msgspec.structs import replace

from actors.agent.clock import Duration, seconds_of
from actors.agent.jobs.timing import LAST_MOMENT, Retry
from actors.agent.messaging.references import Reference, existing_agent
from actors.errors import InvalidInput
from actors.features import approvals
from actors.features.ai.feature import models_of
from actors.features.approvals import Decision
from actors.features.workflows import agent_steps
from actors.features.workflows.definition import BaseWorkflow, workflow_definition
from actors.features.workflows.handle import RunHandle
from actors.features.workflows.ids import new_id
from actors.features.workflows.index import RunPage, list_runs
from actors.features.workflows.info import RunState
from actors.features.workflows.journal import JournalEntry
from actors.features.workflows.registry import workflows_of
from actors.features.workflows.step_call import StepCall, check_callable
from actors.features.workflows.steps import UNDO_PREFIX, Step
from actors.features.workflows.values import check_name, codec_for, digest_of, small_json
from actors.protocol.agent_ids import root_name
from actors.security.access import Rule

if TYPE_CHECKING:
    from actors.features.ai.client import AI

T = TypeVar("T")

Errors = type[BaseException] | tuple[type[BaseException], ...]

_DEFAULT_RETRY = Retry()


class Workflow(BaseWorkflow):
    """Code that runs to its end even if processes crash. Write it in `async def run(self, ...)`.

    After a crash or a long wait, `run` starts again from the top, and each finished step returns
    its stored result. So anything that has an effect, or may differ next time, belongs in a step.
    """

    # Starting and finding runs

    @classmethod
    def named(cls, id: str) -> RunHandle:
        return RunHandle(id, workflow_definition(cls))

    @classmethod
    async def start(cls, /, *args: Any, **kwargs: Any) -> RunHandle:
        """Start a run that belongs to no agent. An agent uses `self.start_workflow`."""
        return await cls.named(new_id()).start(*args, **kwargs)

    @classmethod
    async def runs(
        cls,
        *,
        state: RunState | None = None,
        agent: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> RunPage:
        """A page of its runs, newest first. `agent` is who started them, as `kind/name`."""
        kind = workflow_definition(cls).kind
        return await list_runs(workflow=kind, state=state, agent=agent, after=after, limit=limit)

    # Inside `run`

    @property
    def id(self) -> str:
        return self._roost.instance.name

    @property
    def requester(self) -> str | None:
        """The id of the user on whose behalf the run was started."""
        return self._roost.origin.requester

    @property
    def agent(self) -> Reference[Any]:
        """The agent that started the run, or that started its parent. Call it from a step."""
        agent = self._roost.origin.agent
        if agent is None:
            raise InvalidInput("This run has no self.agent, because no agent started it.")
        return existing_agent(self._roost.instance.host.app, agent)

    @property
    def ai(self) -> "AI":
        """Use it in a step. Its calls count against the agent and user that started the run."""
        instance, origin = self._roost.instance, self._roost.origin
        return models_of(instance, origin.agent or instance.id, origin.user_id)

    @overload
    async def step(
        self, name: str, function: Callable[..., Awaitable[T]], /, *args: Any, **options: Any
    ) -> T: ...
    @overload
    async def step(
        self, name: str, function: Callable[..., T], /, *args: Any, **options: Any
    ) -> T: ...
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retry: Retry = _DEFAULT_RETRY,
        timeout: Duration | None = None,
        give_up_on: Errors = (),
        undo: Callable[..., Any] | None = None,
        returns: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Call the function until it succeeds, and store its result. A `def` runs in a thread.

        The result comes back as the function's annotated type, or as `returns`. `timeout` is for
        each attempt, and an attempt that a crash cuts short runs again. A `UserError`, or an error
        in `give_up_on`, is not retried. With no attempts left, it raises `StepFailed`.
        If the run fails or is cancelled later, `undo` is called with the result.
        """
        check_callable(function, "A step")
        if undo is not None:
            check_callable(undo, "undo=")
        if not isinstance(retry, Retry):
            raise InvalidInput(f"retry= takes a Retry, such as Retry(attempts=5), not {retry!r}.")
        errors = give_up_on if isinstance(give_up_on, tuple) else (give_up_on,)
        if errors and not all(isinstance(each, type) for each in errors):
            raise InvalidInput("give_up_on= takes an exception class, or a tuple of them.")
        call = StepCall(function, args, kwargs)
        codec = codec_for(returns or call.annotations.returns, f"The result of {_checked(name)!r}")
        seconds = None if timeout is None else seconds_of(timeout, "timeout")
        return await self._roost.steps.run(Step(name, call, codec, retry, seconds, errors, undo))

    async def sleep(self, name: str, duration: Duration | datetime) -> None:
        """Wait for that long, or until that moment. The deadline is set once, and stored."""
        entry = JournalEntry(_checked(name), "sleep", "waiting")
        await self._roost.wait(entry, self._seconds(duration), self._roost.journal.add)

    async def event(self, name: str, *, timeout: Duration | None = None, type: Any = Any) -> Any:
        """Give the payload of the next event of that name, which may have been sent already.

        Raises `TimeoutError` if none comes in time.
        """
        context, codec = self._roost, codec_for(type, f"The event {_checked(name)!r}")
        begin = context.waits.open_event
        entry = await context.wait(context.event_entry(name), self._seconds(timeout), begin)
        try:
            return codec.decode(context.journal.result(entry))
        except InvalidInput as error:
            raise InvalidInput(f"The event {name!r} does not fit its type: {error}.") from None

    async def approval(
        self, name: str, *, by: Rule, timeout: Duration | None = None, details: Any = None
    ) -> Decision:
        """Wait for a user whom `by` admits to decide. Raises `TimeoutError` if none does in time.

        `details` is shown to them. The run's requester cannot decide, unless `by` is `Owner()`.
        """
        context, agent = self._roost, self._roost.origin.agent
        audience = approvals.audience_of(by, agent and root_name(agent))
        data = small_json(details, "The approval's details", context.instance.limits)
        digest = digest_of(audience, details)
        entry = await context.wait(
            JournalEntry(_checked(name), "approval", "waiting", digest, subject=audience),
            self._seconds(timeout),
            lambda entry: context.waits.open_approval(entry, data),
        )
        return Decision.model_validate_json(context.journal.result(entry))

    async def child(
        self, name: str, workflow: "type[Workflow]", /, *args: Any, **kwargs: Any
    ) -> Any:
        """Run another workflow, once, and give its output. Raises `StepFailed` if it fails."""
        context, instance, own = self._roost, self._roost.instance, self._roost.origin
        definition = workflows_of(instance).of_class(workflow)
        origin = replace(own, parent=self.id, parent_step=_checked(name), life=instance.life)
        start = definition.start_request(args, kwargs, origin)
        start.check_size(instance.limits)
        digest = digest_of(definition.kind, args, kwargs)
        wanted = JournalEntry(name, "child", "waiting", digest, f"child {definition.kind}")
        entry = await context.wait(wanted, None, lambda new: context.waits.open_child(new, start))
        return context.execution.decode(entry, definition.output)

    async def agent_step(
        self, name: str, agent: type, prompt: str, /, *, timeout: Duration | None = None
    ) -> Any:
        """Ask a new child of a `ChatAgent` class, once. Give its text, or its class's `output`.

        Raises `StepFailed` if its reply fails. A cancel or the `timeout` stops it.
        """
        context = self._roost
        kind = agent_steps.checked_kind(context.instance, agent, prompt)
        digest = digest_of(kind, prompt)
        wanted = JournalEntry(_checked(name), "agent", "waiting", digest, f"agent {kind}")
        codec = codec_for(getattr(agent, "output", None) or Any, f"The result of {name!r}")
        begin = partial(agent_steps.begin, context.journal, agent, prompt)
        entry = await context.wait(wanted, self._seconds(timeout), begin)
        return context.execution.decode(entry, codec)

    async def generate(
        self, name: str, agent: Any, prompt: Any, /, *, model: str = "default", **options: Any
    ) -> Any:
        """Run a pydantic-ai agent on the gateway's `model`, and give the run's result.

        Each model request and each tool call is a step. The options are those of `agent.run`.
        """
        from actors.features.workflows.pydantic_ai import run_agent  # It is slow to import.

        return await run_agent(self.step, self.ai, _checked(name), agent, prompt, model, options)

    async def progress(self, progress: Any) -> None:
        """Call `on_workflow_progress` on the run's agent. A replay does not report it again."""
        data = small_json(progress, "The progress", self._roost.instance.limits)
        await self._roost.progress(data)

    def skip(self, name: str) -> None:
        """Say that the code no longer has this step, so that older runs can continue."""
        self._roost.execution.replay.skip(name)

    def _seconds(self, duration: Duration | datetime | None) -> float | None:
        if duration is None:
            return None
        now = self._roost.journal.now()
        if isinstance(duration, datetime) and duration.utcoffset() is None:
            raise InvalidInput(f"The date {duration.isoformat()} has no time zone. Give it one.")
        if isinstance(duration, datetime):
            duration = max(duration.timestamp() - now, 0)
        seconds = seconds_of(duration, "A wait")
        if now + seconds > LAST_MOMENT:
            raise InvalidInput("A wait cannot end after the year 9998.")
        return seconds


def _checked(name: str) -> str:
    if check_name(name, "A step's name").startswith(UNDO_PREFIX):
        raise InvalidInput(f"Names that start with {UNDO_PREFIX!r} are Roost's own: {name!r}.")
    return name
