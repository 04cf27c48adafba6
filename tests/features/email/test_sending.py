"""`self.email` and `on_email`, with real SMTP on both sides."""

import ast
import asyncio
import ssl
import tomllib

import pytest
from aiosmtpd.smtp import AuthResult

from actors import Agent, Anyone, App, ChatAgent, Owner, UserError, rpc
from actors.errors import CallFailed, InvalidInput, NotFound, SetupError
from actors.settings import EmailSettings, Settings
from actors.testing import Sandbox
from tests.features.email.kit import ADA, DOMAIN, Relay, letter, reply_to
from tests.support.certificates import write_certificates
from tests.support.docs import examples
from tests.support.waiting import eventually

BOB = "bob@example.org"


class Clerk(Agent):
    access = Anyone()

    async def on_email(self, email):
        if email.subject == "Break":
            self.email.reply(email, "This is rolled back.")
            raise ValueError("secret")
        files = {each.path: (await self.files.read(each.path)).hex() for each in email.attachments}
        self.kv["last"] = [email.automatic, email.has_token, email.replies_to, files]
        self.email.reply(email, "Filed.")

    @rpc
    def last(self):
        return self.kv.get("last")

    @rpc
    async def write(self, to=ADA, subject="Hello", text="Hi", file=None, fails=False, **options):
        if file:
            options["attachments"] = [await self.files.put(file, bytes(range(256)))]
        id = self.email.send(to, subject, text, **options)
        if file:
            await self.files.delete(file)
        if fails:
            raise UserError("No.")
        return id


@pytest.fixture
async def roost(serve):
    return await serve(Clerk, sender_name="Café, Inc.")


@pytest.fixture
def clerk(roost):
    return Clerk.named("a")


async def test_a_message_arrives_as_it_was_written(roost, relay, clerk):
    text = "Grüße\n.\nFrom here " + "long " * 400
    await clerk.write(
        ["Ada <ada@Bücher.example>"], text=text, html="<b>é</b>", cc=BOB, file="é.eml"
    )
    await roost.idle()

    first, second = relay.envelopes
    assert first.rcpt_tos + second.rcpt_tos == ["ada@xn--bcher-kva.example", BOB]
    assert first.content == second.content and first.content.isascii()
    message = relay.messages[0]
    assert message["From"].addresses[0].display_name == "Café, Inc."
    assert message.get_body(["plain"]).get_content().splitlines() == text.splitlines()
    assert message.get_body(["html"]).get_content().strip() == "<b>é</b>"
    [file] = message.iter_attachments()
    assert (file.get_filename(), file.get_content()) == ("é.eml", bytes(range(256)))


async def test_nothing_leaves_a_turn_that_rolls_back(roost, relay, clerk):
    with pytest.raises(UserError):
        await clerk.write(fails=True)
    await roost.idle()

    assert relay.envelopes == []


@pytest.mark.parametrize(
    "text",
    [
        "a\r\nBcc: eve@example.org",
        "a\u2028Bcc: eve@example.org\x85\x0b",
        "=?utf-8?q?a=0D=0ABcc:_eve@example.org?=",
        'a"; filename="b.exe',
        "日本語 " * 20,
        "x" * 1000,
    ],
    ids=lambda text: ascii(text[:20]),
)
async def test_text_stays_text_in_headers(roost, relay, clerk, text):
    name = " ".join(text.split())[:60].strip()
    await clerk.write(subject=text, file=name)
    await roost.idle()

    [message], [envelope] = relay.messages, relay.envelopes
    assert message["Subject"] == " ".join(text.split())
    assert not [line for line in envelope.content.splitlines() if line.startswith(b"Bcc")]
    assert max(map(len, envelope.content.splitlines())) <= 998
    if "=?" not in name:  # Python's reader would decode the name a second time.
        assert next(message.iter_attachments()).get_filename() == name


@pytest.mark.parametrize(
    "wrong",
    [
        *({"to": to} for to in (f"{ADA}\r\nBcc: {BOB}", f"{ADA}, {BOB}", f"{BOB} <{ADA}>", "ada")),
        *({"to": []}, {"to": None}, {"text": 1}, {"mailbox": "a@b"}, {"cc": [BOB] * 50}),
    ],
    ids=lambda wrong: str(wrong)[:40],
)
async def test_bad_arguments_are_refused(clerk, wrong):
    with pytest.raises(InvalidInput):
        await clerk.write(**wrong)


async def test_a_missing_attachment_is_named(clerk):
    with pytest.raises(NotFound, match=r"q1\.pdf"):
        await clerk.write(attachments=["q1.pdf"])


async def test_one_recipients_trouble_repeats_nobody_elses_copy(roost, relay, clerk):
    relay.refusals = {BOB: "450 Busy", "gone@example.org": "550 No such user"}
    await clerk.write([ADA, BOB, "gone@example.org"])
    await roost.idle()
    [failed] = await clerk.failed_jobs()
    relay.refusals = {}
    await roost.advance(60)
    await roost.idle()

    assert [each.rcpt_tos for each in relay.envelopes] == [[ADA], [BOB]]
    assert failed.error == "The mail server said: 550 No such user"
    await clerk.retry_job(failed.id)
    await roost.idle()
    assert relay.envelopes[2].rcpt_tos == ["gone@example.org"]


@pytest.mark.parametrize("fault", ["crash", "cut"])
async def test_the_one_possible_repeat_is_the_same_message(roost, relay, clerk, fault):
    async def before_answer(server):
        relay.before_answer = None
        server.transport.abort() if fault == "cut" else await roost.crash(Clerk, "a")

    relay.before_answer = before_answer
    await clerk.write(file="a.bin")
    await eventually(lambda: relay.envelopes)
    await roost.idle()
    await roost.advance(60)
    await roost.idle()

    first, second = relay.envelopes
    assert first.content == second.content


async def test_a_slow_server_holds_up_no_caller(roost, relay, clerk):
    answer = asyncio.Event()

    async def before_answer(_):
        await answer.wait()

    relay.before_answer = before_answer
    await clerk.write()
    await eventually(lambda: relay.envelopes)

    assert await clerk.last() is None
    answer.set()


async def test_attachments_are_files_and_a_reply_names_what_it_answers(roost, relay, clerk):
    id = await clerk.write()
    await roost.idle()
    message = reply_to(relay.messages[0], "Here")
    for data in (b"\x00\xff", b"\x01"):
        message.add_attachment(data, "application", "pdf", filename="C:\\Mine\\März.pdf")
    await roost.post(message)
    await roost.idle()

    *about, files = await clerk.last()
    assert about == [False, True, id]
    assert {path.split("/", 2)[2]: data for path, data in files.items()} == {
        "März.pdf": "00ff",
        "2-März.pdf": "01",
    }


async def test_a_bounce_reaches_its_agent_and_gets_no_answer(roost, relay, clerk):
    await clerk.write()
    await roost.idle()
    await roost.post(letter(relay.envelopes[0].mail_from, "No such user", "d@mx.example.org"), "")
    await roost.advance(3600)

    assert (await clerk.last())[:2] == [True, True]
    assert len(relay.envelopes) == 1


async def test_the_sender_hears_when_on_email_fails(roost, relay, clerk):
    await roost.post(letter("clerk+a", Subject="Break"))
    await roost.post(letter("clerk+a"))
    await roost.idle()
    await roost.advance(3600)
    await roost.idle()

    assert relay.texts == ["Filed.", EmailSettings().failure_notice]
    assert len(await clerk.failed_jobs()) == 1


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
async def test_the_password_goes_only_to_a_trusted_server(serve, scheme, tmp_path, monkeypatch):
    def authenticator(server, session, envelope, mechanism, given):
        logins.append(tuple(given))
        return AuthResult(success=True)

    write_certificates(tmp_path)
    tls, logins = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    tls.load_cert_chain(tmp_path / "node.pem", tmp_path / "node.key")
    monkeypatch.setattr("actors.features.email.relay._is_this_machine", lambda host: False)
    options = {"tls_context" if scheme == "smtp" else "ssl": tls, "auth_require_tls": False}
    async with Relay().running(authenticator=authenticator, **options) as relay:
        roost = await serve(Clerk, smtp_url=f"{scheme}://me%40x@127.0.0.1:{relay.port}")
        await roost.secrets.set("SMTP_PASSWORD", "open sesame")
        await Clerk.named("a").write()
        await roost.idle()
        assert logins == []

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        await roost.advance(10)
        await roost.idle()
        assert (logins, relay.texts) == ([(b"me@x", b"open sesame")], ["Hi"])


async def test_roost_dev_sends_nothing(relay):
    email = {"domain": DOMAIN, "smtp_url": f"smtp://127.0.0.1:{relay.port}"}
    async with Sandbox(App([Clerk]), Settings(email=email)) as roost:
        id = await Clerk.named("a").write([ADA, BOB])
        [sent] = await roost.sent_email()

        assert await roost.write_email(sent, "Thanks") == "clerk/a"
        assert [each.text for each in await roost.sent_email()] == ["Hi", "Filed."]
        assert (await Clerk.named("a").last())[2] == id
        with pytest.raises(UserError, match="kind 'clark'"):
            await roost.write_email("clark/a", "Hi")
    assert relay.envelopes == []


async def test_a_server_keeps_no_copies_and_the_console_cannot_write(roost, clerk):
    await clerk.write()

    assert await roost.sent_email() == []
    with pytest.raises(UserError, match="only under"):
        await roost.write_email("clerk/a", "Hi")


async def test_sending_with_no_server_fails_in_the_turn(serve, caplog):
    await serve(Clerk, smtp_url=None)

    with pytest.raises(CallFailed):
        await Clerk.named("a").write()
    assert "needs `smtp_url`" in caplog.text


async def test_listing_a_chat_that_could_not_answer_stops_the_app(serve):
    class Desk(ChatAgent):
        access = Anyone()

    with pytest.raises(SetupError, match="needs `smtp_url`"):
        await serve(Desk, addresses={"help": "desk"}, webhook="standard", smtp_url=None)


async def test_listing_a_users_agent_or_one_that_takes_no_mail_stops_the_app(serve):
    class Home(ChatAgent):
        access = Owner()

    class Deaf(Agent):
        access = Anyone()

    for target, problem in (("home/ada", "Owner"), ("deaf", "on_email"), ("typo", "'typo'")):
        with pytest.raises(SetupError, match=problem):
            await serve(Home, Deaf, addresses={"a": target})


async def test_a_class_may_use_the_names_for_itself():
    class Old(ChatAgent):
        def on_start(self):
            self.email = "ada@example.org"

        @rpc
        def on_email(self, a, b):
            return [self.email, a + b]

    async with Sandbox(App([Old])) as roost:
        assert await (await roost.connect(Old)).call("on_email", 1, 2) == [ADA, 3]


async def test_the_manuals_examples():

    support, trial, invoices = examples("email.md")
    names = {"__name__": __name__}
    exec(support + invoices, names)
    settings = Settings(**tomllib.loads(examples("email.md", "toml")[0]))
    async with Sandbox(App([names["Support"], names["Invoices"]]), settings) as roost:
        await eval(compile(trial, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"roost": roost})
        await names["Invoices"].named("a").remind(ADA)
        await roost.write_email((await roost.sent_email())[-1], "Paid")
        *_, reminder, answer = await roost.sent_email()

        assert (reminder.attachments, answer.text) == (("open.csv",), "Filed: nothing")
        assert (await roost.write_email(f"help@{DOMAIN}", "Hi")).startswith("support/")
