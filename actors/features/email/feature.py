"""The jobs of an agent's mail. Clients cannot call them, and the rest loads at their first use."""

from actors.agent.definition.decorators import callable_as
from actors.agent.feature import Feature, instance_of
from actors.features.email.draft import Draft
from actors.features.email.message import Email, ReplyTarget

ANSWER_METHOD = "_answer_email"
"""The method of a chat that answers a message."""


class MailJobs(Feature):
    kind = "roost-email"

    # The names in `callable_as` are stored with jobs, so they must not change.

    @callable_as("_handle_email")
    async def handle(self, email: Email) -> None:
        from actors.features.email import inbox

        instance = instance_of(self.agent)
        turn = instance.turns.require("on_email")
        await turn.invoke(self.agent.on_email, email)
        await turn.retake()
        inbox.handled(instance, email.id)

    @callable_as("_check_email")
    def check_handled(self, id: str, target: ReplyTarget) -> None:
        from actors.features.email import inbox

        inbox.check(instance_of(self.agent), id, target)

    @callable_as("_send_email")
    async def send(self, recipient: str, draft: Draft) -> None:
        from actors.features.email.outbox import MailOutbox

        await instance_of(self.agent).get(MailOutbox).send(draft, recipient)
