"""The feature behind `self.ai`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from actors.agent.feature import Feature, instance_of
from actors.agent.instance import Instance

if TYPE_CHECKING:
    from actors.features.ai.client import AI


class Models(Feature):
    kind = "roost-models"

    payers: Sequence[str] = ()
    """Other agents whose budgets this one's calls use as well."""

    def for_caller(self) -> "AI":
        instance = instance_of(self.agent)
        ai = models_of(instance, instance.id, instance.user_id)
        ai.payers = self.payers
        return ai


def models_of(instance: Instance, agent: str, user: str | None) -> "AI":
    """A client for code that runs in `instance`, with its calls counted to `agent` and `user`."""
    from actors.features.ai.client import AI

    url, key, http = instance.host.gateway
    stored, owner = instance.buffer.stored, instance.agent
    return AI(url, key, agent=agent, user=user, before_call=stored, http=http, owner=owner)
