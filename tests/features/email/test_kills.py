"""Mail through a real server with real SMTP on both sides, killed with a message at each step."""

import asyncio
import contextlib
import re
from pathlib import Path

import aiosmtplib
import httpx2
import pytest

from tests.features.email.kit import ADA, DOMAIN, Relay, letter, parsed, post
from tests.support.served_model import environment_for, served_model
from tests.support.server import DevServer, free_port
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(480)]

STEPS = (
    "arriving",  # Half of the message has come.
    "uncommitted",  # The agent has it, but has not stored it.
    "handler",  # on_email is running.
    "model",  # Half of the answer is written.
    "unsent",  # The answer is stored, and the mail server has not seen it.
    "unconfirmed",  # The mail server has it, but has not said so.
    "done",
)


class Gates(Relay):
    """The mail server and the model. Each holds the message that is named after its step."""

    def __init__(self, marks):
        super().__init__()
        self.marks = marks

    async def hold(self, name, step):
        if name.endswith(step):
            (self.marks / f"{name}.reached").touch()
            await eventually((self.marks / f"{name}.open").exists, seconds=300)

    async def handle_RCPT(self, server, session, envelope, address, options):
        await self.hold(address.partition("@")[0], "unsent")
        return await super().handle_RCPT(server, session, envelope, address, options)

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        await self.hold(envelope.rcpt_tos[0].partition("@")[0], "unconfirmed")
        return "250 OK"

    def answer(self, request):
        name = re.search(r"From: ([\w-]+)@", str(request.last))[1]
        if name.endswith("model") and not (self.marks / f"{name}.open").exists():
            (self.marks / f"{name}.reached").touch()
            return ["Dear ", 600]
        return f"Dear {name}"

    def copies(self, name):
        return [each.content for each in self.envelopes if each.rcpt_tos == [f"{name}@example.org"]]


def message_for(name):
    message = letter(f"desk+{name}", sender=f"{name}@example.org")
    message.add_attachment(name.encode(), "text", "plain", filename="name.txt")
    return message


async def is_accepted(port, message):
    with contextlib.suppress(aiosmtplib.SMTPException, OSError):
        answer = await post(port, message)
        assert not answer.startswith("5"), answer
        return answer.startswith("250")
    return False


async def deliver(port, message):
    """Try until it is accepted, as a mail server does."""
    await eventually(lambda: is_accepted(port, message), seconds=120)


async def send_half(port, message):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for command in ("EHLO a.test", f"MAIL FROM:<{ADA}>", f"RCPT TO:<{message['To']}>", "DATA"):
        writer.write(f"{command}\r\n".encode())
    await reader.readuntil(b"\r\n354 ")
    writer.write((raw := message.as_bytes())[: len(raw) // 2])
    return writer


async def test_no_mail_is_lost_or_answered_twice(exits, tmp_path):
    async def kill_agents(names):
        pids = {int((tmp_path / f"{name}.pid").read_text()) for name in names[1:]}
        for process in server.processes():
            if process.pid in pids:
                process.kill()

    async def kill_everything(_):
        server.kill_everything()

    async def is_idle(name):
        answer = await http.get("/_roost/api/agent", params={"id": f"desk/{name}"})
        return answer.is_success and not answer.json()["jobs"]

    gates = await exits.enter_async_context(Gates(tmp_path).running())
    model = await exits.enter_async_context(served_model(model_port := free_port()))
    model.otherwise, port = gates.answer, free_port()
    email = {"DOMAIN": DOMAIN, "PORT": port, "SMTP_URL": f"smtp://127.0.0.1:{gates.port}"}
    env = {f"ROOST_EMAIL__{key}": str(value) for key, value in email.items()}
    env |= {"ROOST_EMAIL__SEND_IN_DEV": "true", "MARKS": str(tmp_path)}
    app, env = Path(__file__).with_name("app.py"), env | environment_for(model_port)
    server = DevServer(app, tmp_path / "data", env, ["--no-reload"])
    exits.callback(server.kill_everything)
    exits.callback(lambda: print(server.output()))
    await asyncio.to_thread(server.start)
    http = httpx2.AsyncClient(base_url=server.url, timeout=60, trust_env=False)
    await exits.enter_async_context(http)

    for kill in (kill_agents, kill_everything):
        names = [f"{kill.__name__}-{step}" for step in STEPS]
        arriving, uncommitted, *stored = messages = list(map(message_for, names))
        for message in stored:
            await deliver(port, message)
        half = await send_half(port, arriving)
        unanswered = asyncio.create_task(is_accepted(port, uncommitted))
        for name in names[1:-1]:
            await eventually((tmp_path / f"{name}.reached").exists)
        await eventually(lambda done=names[-1]: gates.copies(done) and is_idle(done))
        assert not (unanswered.done() and unanswered.result())

        await kill(names)
        half.close()
        for name in names:
            (tmp_path / f"{name}.open").touch()
        if kill is kill_everything:
            await asyncio.to_thread(server.start)

        # What was accepted is answered though nobody writes again. Only the rest is sent again.
        for message in [arriving] if await unanswered else [arriving, uncommitted]:
            await deliver(port, message)
        for name in names:
            await eventually(lambda name=name: gates.copies(name), seconds=120)
        for name, message in zip(names, messages, strict=True):  # As if each 250 had been lost.
            await deliver(port, message)
            await eventually(lambda name=name: is_idle(name))

        for name in names:
            first, *more = gates.copies(name)
            assert parsed(first).get_content().strip() == f"Dear {name}"
            assert more == ([first] if name.endswith("unconfirmed") else [])
