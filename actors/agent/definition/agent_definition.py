"""What Roost needs to know of an agent class, worked out once."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar, get_args, get_origin

from pydantic import BaseModel

from actors.agent.clock import seconds_of
from actors.agent.connection import Connection
from actors.agent.definition.decorators import Event, marks_of
from actors.agent.definition.hooks import AgentHooks
from actors.agent.definition.signatures import Signature
from actors.agent.definition.state_codec import StateCodec
from actors.errors import InvalidInput, NotFound, SetupError
from actors.protocol import agent_ids
from actors.security.access import Rule
from actors.settings import Placement, Settings

NAME_BYTES = 512
CHILD_NAME_BYTES = 128
MOST_LEVELS = 8
"""Of an agent, its children, their children and so on."""
BUILT_IN = "roost-"
"""How the kinds of Roost's own agents begin."""

_KIND = re.compile(r"[a-z0-9][a-z0-9-]*")
_KIND_RULE = "must be ASCII letters in lower case, digits and -"
_FREE_NAMES = (
    *("features", "turn_seconds", "children", "owner", "files", "plain_http"),
    *("email", "on_email"),
)
"""These came after 0.1, so a class may already use them for its own ends."""
_REMOTE_MEMBERS = (
    *("destroy", "sql", "workflows", "_child_destroyed"),
    *("schedules", "cancel_schedule", "failed_jobs", "retry_job"),
)
"""The methods of `Agent` itself that server code may call. The rest take or give live objects."""
_FEATURE_HOOKS = ("setup", "check", "greeting", "child_classes")


class ListedFeature(Protocol):
    """A `Feature`, as far as a class's definition needs to know it."""

    kind: ClassVar[str | None]

    @classmethod
    def of(cls, agent: Any) -> Any: ...

    def check(self, cls: Any) -> None: ...

    def greeting(self, agent: Any, connection: Connection) -> Sequence[object]: ...

    def child_classes(self, cls: Any) -> Sequence[type]: ...


@dataclass
class Method:
    """A method of an agent class, or of one of its features."""

    name: str
    """The name that jobs, sends and calls from server code use."""
    function: Callable[..., Any]
    feature: ListedFeature | None
    readonly: bool = False
    allow: Rule | None = None

    def __post_init__(self) -> None:
        self.call = self.function if self.feature is None else self._call_on_feature
        """Takes the agent, and then the method's arguments."""

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function)

    def _call_on_feature(self, agent: object, /, *args: Any, **kwargs: Any) -> Any:
        assert self.feature is not None
        return self.function(self.feature.of(agent), *args, **kwargs)


class AgentDefinition:
    def __init__(
        self, cls: type[AgentHooks[Any]], base: type, features: Sequence[ListedFeature]
    ) -> None:
        """The names of `base` can be overridden, but clients can never call them."""
        _prefer_mixins(cls, base)
        self.cls = cls
        self.features = features
        self.kind: str = vars(cls).get("kind") or kebab_case(cls.__name__)
        model = _state_model(cls)
        self.state = StateCodec(model) if model else None
        self.idle_timeout = _seconds_or_forever(cls.idle_timeout, f"{cls.__name__}.idle_timeout")
        # A class may have a method or a property of this name for its own ends.
        declared = None if hasattr(cls.turn_seconds, "__get__") else cls.turn_seconds
        self._turn_seconds = _seconds_or_forever(declared, f"{cls.__name__}.turn_seconds")
        self.rpc: dict[str, Method] = {}
        self.frames: dict[str, Method] = {}
        self.routes: dict[str, Method] = {}
        self.events: dict[str, list[Callable[..., Any]]] = {}
        self.overrides: set[str] = set()
        """The hooks that the class defines."""
        self._may_refuse_sockets = False
        self.methods: dict[str, Method] = {}
        self._feature_method_names: dict[tuple[type, object], str] = {}
        for feature in features:
            self._add_feature(feature)
        for name, value in _members(cls):
            if hasattr(base, name) and (
                name not in _FREE_NAMES or value is inspect.getattr_static(base, name)
            ):
                self._note_override(name, value, base)
                if name in _REMOTE_MEMBERS and inspect.isfunction(value):
                    self.methods[name] = Method(name, value, None)
            elif inspect.isfunction(value):
                self._add(name, value, None)
        for event in get_args(Event):
            if f"on_{event}" in self.overrides:
                self.events.setdefault(event, []).append(getattr(cls, f"on_{event}"))
        self.has_rule = cls.access is not None or "authorize" in self.overrides
        self._may_refuse_sockets |= "on_connect" in self.overrides
        self.has_plain_http = cls.plain_http is True or (
            cls.plain_http is not False and not self._may_refuse_sockets
        )
        self._check_settings()

    def method(self, name: str) -> Method:
        """Any method that the class or a feature adds to `Agent`. Server code may call them all."""
        if method := self.methods.get(name):
            return method
        if hasattr(self.cls, name):
            raise NotFound(f"{self.cls.__name__}.{name} can be used only inside the agent.")
        raise NotFound(f"{self.cls.__name__} has no method {name}.")

    def name_of(self, method: Callable[..., Any], agent: object) -> str | None:
        """The name of a method that is bound to this agent, or to its copy of a feature."""
        owner, function = getattr(method, "__self__", None), getattr(method, "__func__", method)
        if owner is agent:
            return method.__name__
        is_attached = getattr(owner, "agent", None) is agent
        return self._feature_method_names.get((type(owner), function)) if is_attached else None

    def placement(self, settings: Settings) -> Placement:
        return "own" if self.cls.resources else self.cls.placement or settings.placement

    def turn_seconds(self, settings: Settings) -> float:
        return self._turn_seconds or settings.limits.turn_seconds

    def agent_id(self, name: str, owner: str | None = None) -> str:
        """Without `owner`, no name gives a child's id, so a name from a user is safe here."""
        if not isinstance(name, str) or not name:
            raise InvalidInput(f"An agent's name must be text that is not empty, not {name!r}.")
        if not name.isprintable() and re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", name):
            raise InvalidInput("An agent's name cannot hold control characters.")
        if owner is not None:
            return self._child_id(name, owner)
        if len(name.encode()) > NAME_BYTES:
            raise InvalidInput(f"An agent's name may have at most {NAME_BYTES} bytes.")
        if agent_ids.owner_of(id := f"{self.kind}/{name}"):
            raise InvalidInput(
                f"A name cannot begin with {agent_ids.CHILD_MARK}, as the ids of children do. "
                "A child is reached through its owner."
            )
        return id

    def check(self) -> None:
        """Raise now what would otherwise be raised at first use."""
        for method in self.rpc.values():
            _ = method.signature
        if self.state:
            self.state.check()
        for feature in self.features:
            feature.check(self.cls)

    def _child_id(self, name: str, owner: str) -> str:
        if len(name.encode()) > CHILD_NAME_BYTES:
            raise InvalidInput(f"A child's name may have at most {CHILD_NAME_BYTES} bytes.")
        if name in (".", ".."):
            raise InvalidInput(f"{name!r} cannot be a child's name: a URL cannot carry it.")
        if len(agent_ids.lineage(owner)) >= MOST_LEVELS:
            raise InvalidInput(f"Agents and their children may be {MOST_LEVELS} levels deep.")
        return agent_ids.child_id(owner, self.kind, name)

    def _note_override(self, name: str, value: object, base: type) -> None:
        if marks_of(value):
            raise SetupError(
                f"{self.cls.__name__}.{name} has a name that Agent uses. Choose another."
            )
        if value is not inspect.getattr_static(base, name):
            self.overrides.add(name)

    def _add_feature(self, feature: ListedFeature) -> None:
        if not _KIND.fullmatch(kind := kind_of(feature)):
            raise SetupError(f"{type(feature).__name__}: its kind, {kind!r}, {_KIND_RULE}.")
        for name, value in _members(type(feature)):
            is_plain = inspect.isfunction(value) and not marks_of(value)
            if name in _FEATURE_HOOKS and (not is_plain or inspect.iscoroutinefunction(value)):
                raise SetupError(
                    f"{type(feature).__name__}.{name} is a hook of Feature, so it must be a plain "
                    "`def` with no decorator."
                )
            if is_plain and name.startswith("on_") and name[3:] in get_args(Event):
                raise SetupError(
                    f"{type(feature).__name__}.{name} would never run. A feature marks such a "
                    f'method with @on_event("{name[3:]}").'
                )
            if inspect.isfunction(value):
                named = (mark.key for mark in marks_of(value) if mark.by == "name")
                stored_name = next(named, f"{kind}.{name}")
                self._feature_method_names[type(feature), value] = stored_name
                self._add(stored_name, value, feature)

    def _add(self, name: str, function: Callable[..., Any], feature: ListedFeature | None) -> None:
        self.methods[name] = method = Method(name, function, feature)
        for mark in marks_of(function):
            if mark.by == "event":
                self.events.setdefault(mark.key, []).append(method.call)
                is_the_apps = not function.__module__.startswith("actors.")
                self._may_refuse_sockets |= mark.key == "connect" and is_the_apps
            elif mark.by != "name":
                table = {"rpc": self.rpc, "frame": self.frames, "route": self.routes}[mark.by]
                key = mark.key or name.rpartition(".")[2]
                if feature is not None and (other := table.get(key)):
                    raise SetupError(
                        f"{self.cls.__name__}: {type(other.feature).__name__} and "
                        f"{type(feature).__name__} both handle the {mark.by} {key!r}."
                    )
                table[key] = Method(name, function, feature, mark.readonly, mark.allow)
                if mark.by == "rpc":
                    self.methods[key] = method

    def _check_settings(self) -> None:
        cls, problem = self.cls, None
        if not _KIND.fullmatch(self.kind):
            problem = f"its kind, {self.kind!r}, {_KIND_RULE}"
        elif cls.placement not in (None, *get_args(Placement)):
            problem = f'placement must be "auto", "own" or "shared", not {cls.placement!r}'
        elif self._turn_seconds == 0:
            problem = "turn_seconds must be more than 0"
        elif not isinstance(cls.access, Rule | None):
            problem = f"access must be a rule such as Owner() or Role('staff'), not {cls.access!r}"
        elif cls.resources and cls.placement == "shared":
            problem = 'resources need placement = "own"'
        elif not all(isinstance(n, int | float) and n >= 0 for n in cls.resources.values()):
            problem = 'resources must map names to amounts, as in {"num_gpus": 1}'
        elif isinstance(cls.sql_migrations, str):
            problem = "sql_migrations must be a list of scripts"
        if problem:
            raise SetupError(f"{cls.__name__}: {problem}.")


def kebab_case(name: str) -> str:
    """The rule by which Cloudflare's clients turn a class name into a part of the URL."""
    if name.isupper():
        return name.lower().replace("_", "-")
    dashed = re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", name)
    return dashed.removeprefix("-").replace("_", "-").removesuffix("-")


def kind_of(feature: ListedFeature) -> str:
    return feature.kind or kebab_case(type(feature).__name__)


def _prefer_mixins(cls: type, base: type) -> None:
    """Keep a newer member of `base` from hiding that of a mixin which is listed after it."""
    for name in _FREE_NAMES:
        holders = [each for each in cls.__mro__ if name in vars(each)]
        mixin = next((each for each in holders if each not in base.__mro__), None)
        if mixin and mixin is not holders[0] and name != "features":  # Features add up.
            setattr(cls, name, vars(mixin)[name])


def _members(cls: type) -> Iterator[tuple[str, object]]:
    """Every attribute of a class and its bases, those of the bases first."""
    for name in dict.fromkeys(name for each in reversed(cls.__mro__) for name in vars(each)):
        yield name, inspect.getattr_static(cls, name)


def _seconds_or_forever(duration: Any, what: str) -> float | None:
    return duration if duration in (None, float("inf")) else seconds_of(duration, what)


def _is_agent_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, AgentHooks)


def _state_model(cls: type) -> type[BaseModel] | None:
    for each in cls.__mro__:
        for base in vars(each).get("__orig_bases__", ()):
            if not hasattr(get_origin(base), "state_version"):
                continue
            # A class such as `Threads[Assistant, State]` names another agent class first.
            argument = next((each for each in get_args(base) if not _is_agent_class(each)), Any)
            if isinstance(argument, type) and issubclass(argument, BaseModel):
                return argument
            if argument not in (Any, type(None)) and not isinstance(argument, TypeVar):
                raise SetupError(f"{cls.__name__}: state must be a pydantic model, not {argument}.")
    return None
