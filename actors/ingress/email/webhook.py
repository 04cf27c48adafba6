"""The route at which a provider posts each message whole. It answers 200 only after the commit."""

import asyncio
import base64
import hashlib
import io
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from fastapi import APIRouter, Request, Response
from python_multipart import parse_form

from actors.errors import InvalidInput, RoostError, SetupError, Unauthorized, UserError
from actors.features.webhooks import schemes
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.email.post_office import PostOffice, is_final
from actors.ingress.webhooks import without_secret
from actors.protocol.error_mapping import to_failure
from actors.security.secrets import Secret

PATH = "/_email/mime"
"""Mailgun posts the message unparsed to a URL that ends so."""

_MOST_FIELDS = 1000
_SHORT_FIELDS = ("timestamp", "token", "signature", "recipient", "sender")
_SHORT_BYTES = 64 * 1024
_DO_NOT_RETRY = 406


class _Posted(msgspec.Struct):
    to: str
    raw: bytes
    sender: str | None


class _Standard(msgspec.Struct):
    to: str
    raw: str
    sender: str | None = msgspec.field(default=None, name="from")


class _Mailgun(schemes.Scheme):
    """Its signature is among the form's fields, which are given here in place of headers."""

    def read(self, headers: schemes.Headers, body: bytes) -> schemes.Signed:
        timestamp, token = headers.get("timestamp", ""), headers.get("token", "")
        return schemes.Signed(
            f"{timestamp}{token}".encode(), [headers.get("signature", "")], timestamp
        )

    def describe(self, headers: schemes.Headers, data: Any) -> tuple[str, str]:
        return "", ""


def webhook_routes(office: PostOffice, control: AccessControl) -> APIRouter:
    routes, secret = APIRouter(), Secret("EMAIL_WEBHOOK_SECRET")

    async def from_mailgun(request: Request, body: bytes) -> _Posted:
        is_multipart = request.headers.get("content-type", "").lower().startswith("multipart/")
        if is_multipart:
            form = await asyncio.to_thread(_parts, request.headers["content-type"], body)
        else:
            pairs = (each.partition(b"=") for each in body.split(b"&", _MOST_FIELDS))
            form = {name: value for name, _, value in pairs}
        # Decoding takes far more memory than the text, so the message waits for the signature.
        decode = bytes if is_multipart else _unquoted
        fields = {
            name: decode(form[name.encode()][:_SHORT_BYTES]).decode(errors="replace")
            for name in _SHORT_FIELDS
            if name.encode() in form
        }
        signed = _Mailgun(secret).verify(fields, b"").delivery.id
        if b"body-mime" not in form or "recipient" not in fields:
            raise InvalidInput("The form needs the fields recipient and body-mime.")
        raw = await asyncio.to_thread(decode, form[b"body-mime"])
        posted = _Posted(fields["recipient"], raw, fields.get("sender"))
        # Mailgun signs none of these, so a signature is tied to the first that it came with.
        name = f"email-signature:{signed}"
        digest = hashlib.sha256(msgspec.msgpack.encode(posted)).digest()
        records = control.vault.app_store
        await records.swap(name, b"", digest, 2 * schemes.TOLERANCE_SECONDS)
        if await records.get(name) != digest:
            raise Unauthorized("This signature has been used for another message.")
        return posted

    async def from_standard(request: Request, body: bytes) -> _Posted:
        await asyncio.to_thread(schemes.StandardWebhooks(secret).verify, request.headers, body)
        try:
            given = msgspec.json.decode(body, type=_Standard)
            # Many encoders break their lines, as mail does.
            raw = base64.b64decode(given.raw.encode().translate(None, b"\r\n"), validate=True)
        except (msgspec.DecodeError, ValueError) as error:
            raise InvalidInput(f"The body needs `to`, and `raw` in base64: {error}") from None
        return _Posted(given.to, raw, given.sender)

    read = from_mailgun if control.settings.email.webhook == "mailgun" else from_standard

    @routes.post(PATH, include_in_schema=False)
    async def receive(request: Request) -> Response:
        bucket = control.quotas.bucket(None, request.scope)
        bucket.spend()
        try:
            posted, refusals = await read(request, await request.body()), []
        except SetupError as error:
            raise without_secret(PATH, error) from None
        recipients = posted.to.split(",")
        for recipient in recipients:  # A retry repeats nothing for those that have the message.
            try:
                await office.deliver(
                    await office.find(recipient), posted.sender, posted.raw, bucket
                )
            except RoostError as error:
                if not is_final(to_failure(error, PATH)):
                    raise
                refusals.append(str(error))
        if refusals:
            raise UserError(refusals[0], status=_DO_NOT_RETRY)
        return Response()

    return routes


def _unquoted(value: bytes) -> bytes:
    return unquote_to_bytes(value.replace(b"+", b" "))


def _parts(content_type: str, body: bytes) -> dict[bytes, bytes]:
    """The values stay bytes, since a message need not be in UTF-8."""
    form: dict[bytes, bytes] = {}

    def add(field: Any) -> None:
        form[field.field_name] = field.value or b""

    try:
        if body.count(b"form-data;") > _MOST_FIELDS:
            raise ValueError("it has too many fields")
        parse_form({"Content-Type": content_type.encode("latin-1")}, io.BytesIO(body), add, None)
    except ValueError as error:
        raise InvalidInput(f"The body is not a form: {error!s:.200}") from None
    return form
