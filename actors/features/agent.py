"""`Agent`, the class that apps build on: the core, with models, MCP, files and workflows."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from actors.agent.definition.hooks import S
from actors.agent.feature import Feature, instance_of
from actors.features.ai.feature import Models
from actors.features.email.feature import ANSWER_METHOD, MailJobs
from actors.features.email.message import Email
from actors.features.files.feature import FileChanges
from actors.features.mcp_client.base import McpClientHooks
from actors.features.mcp_client.feature import McpServers
from actors.features.workflows.info import RunInfo, RunState
from actors.features.workflows.started_runs import StartedRuns, WorkflowHooks

if TYPE_CHECKING:
    from actors.features.ai.client import AI
    from actors.features.email.api import Mailer
    from actors.features.files.api import Files
    from actors.features.mcp_client.client import McpClient


class Agent(WorkflowHooks[S], McpClientHooks):
    """A named object whose handlers each run as a turn: alone, and as one transaction.

    Any hook or method may be `def` or `async def`.
    """

    features: ClassVar[Sequence[Feature]] = (
        Models(),
        McpServers(),
        StartedRuns(),
        FileChanges(),
        MailJobs(),
    )

    _is_roost_base = True

    @property
    def ai(self) -> "AI":
        """Calls to models, counted to this agent and its caller."""
        return Models.of(self).for_caller()

    @property
    def mcp(self) -> "McpClient":
        """The MCP servers that this agent uses, as its caller sees them."""
        return McpServers.of(self).for_caller()

    @cached_property  # Not a plain property, so that a subclass may assign its own value to it.
    def files(self) -> "Files":
        """Files of any size, whose bytes are in the object store."""
        from actors.features.files.api import Files

        return Files.of(self)

    @cached_property
    def email(self) -> "Mailer":
        """Sends mail when the turn commits."""
        from actors.features.email.api import Mailer

        return Mailer.of(self)

    def on_email(self, email: Email) -> Any:
        """Runs as a job, once for each message. By default, a `ChatAgent` answers it."""
        return instance_of(self).definition.method(ANSWER_METHOD).call(self, email)

    def start_workflow(self, workflow: type, /, *args: object, **kwargs: object) -> str:
        """Start a run when this turn commits, and give its id. It reports to this agent's hooks."""
        return StartedRuns.of(self).start(workflow, args, kwargs)

    def workflows(
        self, *, state: RunState | None = None, before: str | None = None, limit: int = 100
    ) -> list[RunInfo]:
        """The runs that it started, newest first. For more, pass the last id as `before`."""
        return StartedRuns.of(self).newest(state, before, limit)
