"""`Feature`: the one way in which anything beyond the core attaches to an agent."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, MutableMapping, Sequence
from contextvars import Context
from functools import cached_property
from typing import Any, ClassVar, Generic, Self

from typing_extensions import TypeVar

from actors.agent.connection import Connection
from actors.agent.data.kv import KV
from actors.agent.definition.agent_definition import kind_of
from actors.agent.instance import Instance
from actors.errors import InvalidInput, SetupError

A = TypeVar("A", default=Any)


class Feature(Generic[A]):
    """An object in a class's `features` list, which carries its own options.

    Each agent that uses it gets a copy, on which its methods run. They are reached as an agent's
    own are: by `@rpc`, `@tool`, `@on_event`, `@on_frame` and `@on_route`, or as jobs.
    """

    kind: ClassVar[str | None] = None
    """Its name in storage. Unset, it is the class name in kebab case."""

    agent: A

    @classmethod
    def of(cls, agent: Any) -> Self:
        """That agent's copy of the feature."""
        instance = instance_of(agent)
        attached: Self | None = instance.components.get(cls)
        if attached is not None:
            return attached
        matching = [each for each in instance.definition.features if isinstance(each, cls)]
        if not matching:
            raise SetupError(f"{type(agent).__name__} has no {cls.__name__}() in its features.")
        listed = next((each for each in matching if type(each) is cls), matching[0])
        if type(listed) is not cls:
            return type(listed).of(agent)
        attached = instance.components[cls] = copy.copy(listed)
        # The feature may be a frozen dataclass.
        vars(attached).update(_with_own_containers(vars(listed)), agent=agent)
        turn = instance.turns.held()
        before = turn and (turn.changes.size, len(turn.touched))
        try:
            attached.setup()
        except BaseException:
            del instance.components[cls]
            raise
        if turn and before != (turn.changes.size, len(turn.touched)):
            # What it wrote is lost if the turn rolls back, so it then has to run again.
            turn.when_committed(lambda: None, lambda: _forget(instance, cls))
        return attached

    @cached_property
    def kv(self) -> MutableMapping[str, Any]:
        """Like the agent's `kv`, and committed with the same turns, but this feature's alone."""
        return KV(instance_of(self.agent), f"feature-{kind_of(self)}")

    def _is_newly_replaced(self) -> bool:
        """True once after each restore or import of the agent."""
        replaced = instance_of(self.agent).replaced
        if replaced is None or self.kv.get("replaced") == replaced:
            return False
        self.kv["replaced"] = replaced
        return True

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call back once this turn is on disk. If it rolls back, nothing is called."""
        if inspect.iscoroutinefunction(callback):
            raise InvalidInput("after_commit() takes a plain function. Use spawn() for async work.")
        instance = instance_of(self.agent)

        def call() -> None:
            try:
                Context().run(callback)  # It is outside the turn, even if that is still open.
            except Exception as error:
                instance.report(error, f"after_commit of {type(self).__name__}")

        instance.turns.require("after_commit()").output(call)

    # Hooks

    def setup(self) -> None:
        """Runs on each agent's copy, at its first use after a wake. Set plain attributes here."""

    def check(self, cls: type[A]) -> None:
        """Runs when the app starts. Raise `SetupError` if the feature cannot work on this class."""

    def greeting(self, agent: A, connection: Connection) -> Sequence[object]:
        """Text frames for a new socket, to follow its state. It runs on the listed object."""
        return ()

    def child_classes(self, cls: type[A]) -> Sequence[type]:
        """The classes of the children that it creates, which the app then need not list."""
        return ()


def _with_own_containers(value: Any) -> Any:
    """One agent must not see what another puts in a list. Other objects are shared."""
    if not isinstance(value, dict | list | set | deque):
        return value
    own = copy.copy(value)
    if isinstance(own, dict):
        for key in value:
            own[key] = _with_own_containers(own[key])
    elif isinstance(own, list):
        own[:] = map(_with_own_containers, own)
    return own


def _forget(instance: Instance, cls: type) -> None:
    instance.components.pop(cls, None)


def instance_of(agent: Any) -> Instance:
    """An agent's storage, turns and host, for Roost's own features."""
    instance: Instance = agent._roost
    return instance


def features_of(cls: type) -> list[Feature[Any]]:
    """Those of the class and its bases. A later one replaces an earlier one of the same kind."""
    found: dict[str, Feature[Any]] = {}
    for each in reversed(cls.__mro__):
        declared = vars(each).get("features")
        items = declared if isinstance(declared, list | tuple) else [declared]
        # A class may have an attribute of this name for its own ends.
        if not _holds_feature(declared):
            continue
        if items is not declared or not all(isinstance(item, Feature) for item in items):
            raise SetupError(
                f"{each.__name__}.features must be a list of feature objects, as in "
                f"[Visits()], not {declared!r:.200}."
            )
        if len({type(item) for item in items}) < len(items):
            raise SetupError(f"{each.__name__}.features lists one feature class twice.")
        kinds = list(map(kind_of, items))
        if repeated := next((kind for kind in kinds if kinds.count(kind) > 1), None):
            raise SetupError(f"{each.__name__}.features has two of the kind {repeated!r}.")
        found |= zip(kinds, items, strict=True)
    return list(found.values())


def _holds_feature(item: object) -> bool:
    if isinstance(item, list | tuple | set | frozenset):
        return any(map(_holds_feature, item))
    return issubclass(item if isinstance(item, type) else type(item), Feature)
