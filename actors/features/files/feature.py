"""The method through which the ingress changes any agent's files. Clients cannot call it."""

import msgspec

from actors.agent.definition.decorators import callable_as
from actors.agent.feature import Feature, instance_of

CHANGE_METHOD = "_change_file"


class FileChanges(Feature):
    kind = "roost-files"

    @callable_as(CHANGE_METHOD)
    async def apply(self, change: str) -> float | None:
        from actors.features.files.change import Change

        return await msgspec.json.decode(change, type=Change).apply(instance_of(self.agent))
