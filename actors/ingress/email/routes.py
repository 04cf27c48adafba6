"""Email's HTTP routes: the provider's webhook, and under `roost dev` those of the console."""

from email.message import EmailMessage
from email.utils import formatdate, make_msgid

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from actors.app import App
from actors.errors import InvalidInput, SetupError, UserError
from actors.features.email.addresses import checked_address, domain_of
from actors.features.email.outbox import DEV_LOG, DEV_LOG_LENGTH, SentEmail, really_sends
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.email import post_office
from actors.ingress.email.post_office import PostOffice
from actors.ingress.paths import API
from actors.runtime.routing.router import Router


class Letter(BaseModel, extra="forbid"):
    to: str = Field(description="An address, or KIND/NAME for any agent whatever its rule.")
    sender: str
    subject: str = ""
    text: str = ""
    in_reply_to: str | None = None


def email_routes(app: App, control: AccessControl, router: Router) -> APIRouter:
    post_office.check_setup(app, control.settings)
    routes, office = APIRouter(), PostOffice(control, router)
    if control.settings.email.webhook:
        from actors.ingress.email.webhook import webhook_routes

        routes.include_router(webhook_routes(office, control))
    routes.include_router(_console_routes(app, office, control))
    return routes


def _console_routes(app: App, office: PostOffice, control: AccessControl) -> APIRouter:
    routes, settings = APIRouter(prefix=f"{API}/email", tags=["email"]), control.settings

    @routes.get("")
    async def list_sent() -> Response:
        """What agents have sent under `roost dev`, newest first. Elsewhere none of it is kept."""
        if not control.is_dev:
            return Response(b'{"dev": false, "sent": []}', media_type="application/json")
        entries = await control.vault.app_store.entries(DEV_LOG, None, DEV_LOG_LENGTH)
        attempts = (msgspec.json.decode(entry, type=SentEmail) for _, entry in entries)
        kinds = [kind for kind, each in app.agents.items() if post_office.takes_mail(each)]
        listed = [f"{each}@{domain_of(settings)}" for each in settings.email.addresses]
        page = {
            "dev": True,
            "sends": really_sends(settings),
            "targets": listed + [f"{kind}/default" for kind in kinds],
            "sent": list({each.id: each for each in attempts}.values()),
        }
        return Response(msgspec.json.encode(page), media_type="application/json")

    @routes.post("")
    async def write(letter: Letter, request: Request) -> dict[str, str]:
        """Under `roost dev`, write to an agent. It gives the agent's id."""
        if not control.is_dev:
            raise UserError("The console writes to agents only under `roost dev`.", status=409)
        try:
            post_office.require_extra()
        except SetupError as error:
            raise UserError(str(error), status=501) from None
        raw, to = _compose(letter), letter.to.strip()
        if "/" in to and (to.partition("/")[0] in app.classes or "@" not in to):
            return {"agent": await office.deliver_to(app.checked_id(to), raw)}
        mailbox = await office.find(checked_address(to))
        stranger = control.quotas.bucket(None, request.scope)
        return {"agent": await office.deliver(mailbox, letter.sender, raw, stranger)}

    return routes


def _compose(letter: Letter) -> bytes:
    message = EmailMessage()
    message["From"] = checked_address(letter.sender)
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="console.test")
    try:
        message["Subject"] = letter.subject
        message.set_raw("In-Reply-To", "".join((letter.in_reply_to or "").split()))
        message.set_content(letter.text)
        return message.as_bytes()
    except ValueError as error:
        raise InvalidInput(f"This message cannot be written: {error}") from None
