"""`App`: the agents and routes that one deployment serves."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actors.agent.agent import BaseAgent, definition_of
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.definition.registry import AppRegistry
from actors.auth.provider import Auth, AuthFunction, AuthProvider, Public
from actors.errors import SetupError
from actors.features import erasure
from actors.features.approvals import ApprovalIndex, Approvals
from actors.features.workflows.registry import WorkflowRegistry
from actors.security.access import Anyone, Owner, Rule, UpstreamTokens, User
from actors.storage.erasures import Erasure

if TYPE_CHECKING:
    from fastapi import APIRouter
    from starlette.applications import Starlette

    from actors.auth.routes import Mount
    from actors.features.mcp_server.agent import McpAgent
    from actors.features.workflows.workflow import Workflow

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")


class App(AppRegistry):
    """`name` is part of every stored key, so another name starts with no data.

    `children` are the classes that exist only as other agents' children, and so need no rule.
    `static` is a folder, from the app's file, that is served at `/`. `auth` is how users sign in,
    and `admin` says which of them may use the console, the admin API and `/metrics`.
    """

    def __init__(
        self,
        agents: Sequence[type[BaseAgent[Any]]] = (),
        *,
        name: str = "default",
        children: Sequence[type[BaseAgent[Any]]] = (),
        workflows: Sequence["type[Workflow]"] = (),
        mcp: "Mapping[str, type[McpAgent[Any]]] | None" = None,
        static: str | Path | None = None,
        auth: Auth | None = None,
        admin: Rule | None = None,
    ) -> None:
        if not _NAME.fullmatch(name):
            raise SetupError(
                f"The app's name must be lower-case letters, digits, - and _, not {name!r}."
            )
        super().__init__(name)
        self.static = static
        self.auth = _ways_to_sign_in(auth)
        if not isinstance(admin, Rule | None) or isinstance(admin, Anyone | Owner):
            raise SetupError(f'admin= takes a rule such as Role("ops"), not {admin!r}.')
        self.admin = admin
        self.children: dict[str, AgentDefinition] = {}
        """The classes that the app or its features have declared as children."""
        self.agents = {each.kind: each for each in map(self._register, agents)}
        """The classes that clients may reach."""
        self._register_children(children)
        self.approvals = Approvals(self)
        """`await app.approvals(user)` lists all that waits for that user."""
        self._register(ApprovalIndex)
        self.workflows = self.extension(WorkflowRegistry)
        for workflow in workflows:
            self._register_workflow(workflow)
        self.mcp = self._mount(mcp) if mcp else {}
        """The MCP servers, by path."""
        self.mounts: list[Mount] = []

    @cached_property
    def api(self) -> "APIRouter":
        """A FastAPI router for the app's own routes."""
        from fastapi import APIRouter

        return APIRouter()

    def mount(self, path: str, app: "Starlette", *, access: Rule | None = None) -> None:
        """Serve a FastAPI app under `path`, and run its lifespan. The default is `SignedIn()`."""
        from actors.auth.routes import checked_mount

        taken = [*self.mcp, *(each.path for each in self.mounts)]
        self.mounts.append(checked_mount(path, app, access, taken))

    @property
    def signs_in(self) -> bool:
        return any(not isinstance(way, Public) for way in self.auth)

    def is_admin(self, user: User) -> bool:
        return user.unrestricted or (self.admin is not None and self.admin.admits(user))

    async def erase_user(self, id: str, *, agents: Sequence[str] = ()) -> Erasure:
        """Delete all that belongs to a user, and these further agents, each given as `KIND/NAME`.

        It returns once their agents and sessions have ended, or in a turn once the order is stored.
        The rest follows within minutes, even after a crash. No restore undoes it.
        """
        return await erasure.order(self.belongings_of(id, agents))

    def belongings_of(self, user: str, agents: Sequence[str]) -> Erasure:
        owned = (kind for kind, each in self.classes.items() if isinstance(each.cls.access, Owner))
        return erasure.describe(self, user, [*owned, *self.mcp_kinds("user")], agents)

    def mcp_kinds(self, instance: str) -> set[str]:
        """The kinds of the MCP servers that have an agent for each user, or for each session."""
        servers = self.mcp.values()
        return {each.kind for each in servers if getattr(each.cls, "instance") == instance}  # noqa: B009

    def unguarded(self) -> list[str]:
        """What keeps the app from starting anywhere but in `roost dev`."""
        problems = [
            f"{definition.cls.__name__} does not say who may use it. Give it `access = Owner()`, "
            'Role("staff"), SignedIn() or Anyone().'
            for definition in dict.fromkeys((*self.agents.values(), *self.mcp.values()))
            if not definition.has_rule
            and (definition.kind not in self.children or definition in self.mcp.values())
        ]
        no_auth = (
            "The app does not say how users sign in. Give App `auth=OIDC(...)`, GitHub(...), "
            "JWT(...), ApiKeys(...) or a function, or Public() if nobody does."
        )
        return problems if self.auth else [no_auth, *problems]

    def activate(self) -> None:
        """Make `user.token()` in this process ask this app's providers."""
        UpstreamTokens.find = partial(_upstream_token, self)

    def static_folder(self, root: str | Path) -> Path | None:
        if self.static is None:
            return None
        folder = Path(root, self.static).resolve()
        if not folder.is_dir():
            raise SetupError(f"The app's static folder, {folder}, does not exist.")
        if Path(root).resolve().is_relative_to(folder):
            raise SetupError(f"The static folder {folder} holds the app's code. Use a subfolder.")
        return folder

    def check(self, root: str | Path) -> None:
        """Raise `SetupError` now for what would otherwise fail at first use."""
        self.static_folder(root)
        if "api" in vars(self):
            from actors.auth.routes import check_paths, route_rules

            route_rules(self.api)
            check_paths(self.api, self.mcp, has_oauth=bool(self.mcp) and self.signs_in)
        for definition in self.classes.values():
            definition.check()
        for workflow in self.workflows.by_kind.values():
            workflow.check()

    def _register_workflow(self, cls: "type[Workflow]") -> None:
        # An app with no workflows does not pay for importing them.
        from actors.features.workflows.definition import workflow_definition
        from actors.features.workflows.index import RunIndex
        from actors.features.workflows.run import Run
        from actors.features.workflows.workflow import Workflow

        if not (isinstance(cls, type) and issubclass(cls, Workflow)):
            raise SetupError(f"App(workflows=) takes subclasses of Workflow, not {cls!r}.")
        self.workflows.add(workflow_definition(cls))
        self._register(Run)
        self._register(RunIndex)

    def _mount(self, servers: "Mapping[str, type[McpAgent[Any]]]") -> dict[str, AgentDefinition]:
        from actors.features.mcp_server.agent import check_mounts
        from actors.features.mcp_server.grants import Grants

        check_mounts(servers)
        self._register(Grants)
        return {path: self._register(cls) for path, cls in servers.items()}

    def _register(self, cls: type[BaseAgent[Any]]) -> AgentDefinition:
        if not (isinstance(cls, type) and issubclass(cls, BaseAgent)):
            raise SetupError(f"App takes subclasses of Agent, not {cls!r}.")
        is_new = definition_of(cls).kind not in self.classes
        definition = self.add(definition_of(cls))
        for feature in definition.features if is_new else ():
            self._register_children(feature.child_classes(cls))
        return definition

    def _register_children(self, classes: Sequence[type[BaseAgent[Any]]]) -> None:
        for definition in map(self._register, classes):
            self.children[definition.kind] = definition


def as_app(loaded: AppRegistry) -> App:
    """What a build has loaded. The runtime knows it only by its base class."""
    assert isinstance(loaded, App)
    return loaded


def _ways_to_sign_in(auth: Auth | None) -> list[AuthProvider | AuthFunction]:
    ways = list(auth) if isinstance(auth, Sequence) else [] if auth is None else [auth]
    for way in ways:
        if isinstance(way, type) or not (isinstance(way, AuthProvider) or callable(way)):
            raise SetupError(
                "auth= takes OIDC(...), GitHub(...), JWT(...), ApiKeys(...), Public(), a function "
                "or a list of them."
            )
    names = [way.name for way in ways if isinstance(way, AuthProvider) and way.name]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise SetupError(f"auth= has two providers called {repeated!r}. Give each its own name=.")
    return ways


async def _upstream_token(app: App, provider: str, user_id: str) -> str:
    from actors.auth.grants import access_token

    return await access_token(app.auth, provider, user_id)
