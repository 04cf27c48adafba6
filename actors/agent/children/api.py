"""`self.children`, as an agent's code sees it."""

import builtins
import secrets
from functools import partial
from typing import Any, TypeVar

from actors.agent.children import ownership
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.instance import Instance
from actors.agent.messaging.references import ChildLink, Reference
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput, SetupError

A = TypeVar("A")


class Children:
    """The agents that this one owns. Changes commit and roll back with the turn."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    def create(self, cls: type[A], name: str | None = None) -> Reference[A]:
        """Add a child, by default with a random name. If it exists, this only returns it.

        Like any agent, it first runs when something calls it, sends to it or connects to it.
        """
        instance = self._instance
        instance.turns.require("self.children")
        id = self._id(cls, secrets.token_hex(8) if name is None else name)
        return self._reference(
            id, ownership.ticket_of(instance, id) or ownership.record(instance, id)
        )

    def get(self, cls: type[A], name: str) -> Reference[A] | None:
        self._instance.turns.require("self.children")
        ticket = ownership.ticket_of(self._instance, id := self._id(cls, name))
        return self._reference(id, ticket) if ticket else None

    def delete(self, cls: type, name: str) -> bool:
        """Destroy a child and all below it, once this turn commits. Say whether there was one."""
        turn, id = self._turn(), self._id(cls, name)
        if ticket := ownership.ticket_of(self._instance, id):
            ownership.delete(self._instance, turn, id, ticket)
        return ticket is not None

    def list(self, cls: type[A] | None = None) -> builtins.list[Reference[A]]:
        """All children, or those of one class, in order of kind and name. None is woken."""
        kinds = self._instance.host.app.classes if cls is None else [self._definition(cls).kind]
        tickets = ownership.tickets(self._instance, self._turn()).items()
        return [self._reference(id, each) for id, each in tickets if id.partition("/")[0] in kinds]

    def _turn(self) -> Turn:
        return self._instance.turns.require("self.children")

    def _definition(self, cls: type) -> AgentDefinition:
        for definition in self._instance.host.app.classes.values():
            if definition.cls is cls:
                return definition
        name = getattr(cls, "__name__", repr(cls))
        raise SetupError(f"{name} is not an agent class of this app. Add it to App(children=).")

    def _id(self, cls: type, name: str) -> str:
        return self._definition(cls).agent_id(name, self._instance.id)

    def _reference(self, id: str, ticket: str) -> Reference[Any]:
        link = ChildLink(ticket, partial(self._before_call, id))
        return Reference(self._instance.host.app.class_for(id), id, link)

    async def _before_call(self, id: str) -> None:
        instance = self._instance
        if (turn := instance.turns.held()) and ownership.is_uncommitted(id, turn):
            raise InvalidInput(
                "A child can be called only after the turn that created it has committed. Use "
                "self.send(), call it inside self.released(), or first await self.commit()."
            )
        if former := ownership.former_tickets(instance, id):
            await instance.buffer.stored()
            await ownership.destroy_now(instance.host.ask, id, former, instance.limits.call_seconds)
