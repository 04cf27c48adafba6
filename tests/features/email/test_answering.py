"""A chat answers mail, with real SMTP on both sides."""

import pytest

from actors import Anyone, ChatAgent, Owner, Role, User, rpc, tool
from actors.features.chat.following import serving
from actors.ingress.auth.access_control import DEVELOPER
from actors.protocol.messages import Direct
from actors.settings import EmailSettings
from actors.testing import Call, Failure, Pause
from tests.features.email.kit import ADA, DOMAIN, letter, reply_to
from tests.support.waiting import eventually

NOTICES = EmailSettings()


class Support(ChatAgent):
    access = Role("staff")

    @tool(approval=True)
    def refund(self) -> str:
        """Pay the money back."""
        return "refunded"

    @rpc
    def history(self):
        return self.messages

    @rpc
    def stop(self) -> None:
        self.stop_reply()

    @rpc
    def forget(self) -> None:
        self.clear_messages()


class Lobby(ChatAgent):
    access = Anyone()
    overlap = "interrupt"


class Assistant(Support):
    access = Owner()

    @rpc
    def introduce(self, address: str) -> None:
        self.email.send(address, "Hello", "Reply to write to me.")


@pytest.fixture
async def roost(serve):
    addresses = {"Help": "support", "desk": "support/desk"}
    return await serve(Support, Lobby, Assistant, addresses=addresses, per_sender_per_day=5)


async def test_a_conversation_keeps_its_agent_and_its_thread(roost, relay):
    roost.model.will("On its way.").will("Monday.").will("Who are you?")
    first = letter("help")

    assert await roost.post(first) == "250 2.0.0 Stored"
    await roost.idle()
    [answer] = relay.messages
    quoting = f"When?\n\nOn 4 Jan 2027, help@{DOMAIN} wrote:\n> On its way.\n"
    await roost.post(second := reply_to(answer, quoting, References=first["Message-ID"]))
    await roost.idle()
    await roost.post(letter("help", "And another thing."))
    await roost.idle()

    assert relay.texts == ["On its way.", "Monday.", "Who are you?"]
    assert [answer[name] for name in ("From", "To", "Subject", "In-Reply-To")] == [
        *(f"help@{DOMAIN}", ADA, "Re: Order 7", first["Message-ID"])
    ]
    thread = [each["Message-ID"] for each in (first, answer, second)]
    assert relay.messages[1]["References"].split() == thread
    _, followed, separate = (each.messages for each in roost.model.requests)
    assert [each["content"].split("\n")[-1] for each in followed] == [
        *("Where is my order?", "On its way.", "When?")
    ]
    assert len(separate) == 1


async def test_a_reply_to_the_from_address_finds_the_agent_by_its_message_id(roost, relay):
    roost.model.will("One.").will("Two.").will("Three.")
    await roost.post(letter("help"))
    await roost.idle()
    for sender in (ADA, "eve@example.org"):
        await roost.post(
            letter("help", "More", sender, In_Reply_To=relay.messages[0]["Message-ID"])
        )
        await roost.idle()

    assert [len(each.messages) for each in roost.model.requests] == [1, 3, 1]


async def test_a_thread_whose_agent_has_gone_starts_anew_at_a_listed_address(roost, relay):
    roost.model.will("One.").will("Two.")
    await roost.post(letter("desk"))
    await roost.idle()
    await Support.named("desk").destroy()
    await roost.post(letter("desk", "More", In_Reply_To=relay.messages[0]["Message-ID"]))
    await roost.idle()

    assert relay.texts == ["One.", "Two."]


async def test_who_forges_a_sender_does_not_get_the_answer(roost, relay):
    roost.model.will("Ada's order.")
    await roost.post(letter("help", Reply_To="eve@example.org"), "eve@example.org")
    await roost.idle()

    assert [each.rcpt_tos for each in relay.envelopes] == [[ADA]]


async def test_a_repeat_is_accepted_and_not_answered_again(roost, relay):
    roost.model.will("Once.").will("Another message with the same id.")
    message = letter("desk")
    await roost.post(message)
    await roost.advance(29 * 24 * 3600)
    message["Received"] = "from another.example.org"

    assert (await roost.post(message)).startswith("250")
    await roost.post(letter("desk", "Other words", Message_ID=message["Message-ID"]))
    await roost.idle()

    assert relay.texts == ["Once.", "Another message with the same id."]


@pytest.mark.parametrize(
    "to",
    [
        *("assistant+ada", "assistant", f"assistant+{ADA.replace('@', '=')}", "support+desk"),
        *("nobody", "roost-approvals+0", "help@elsewhere.example.com", f"reply-{'0' * 32}"),
    ],
)
async def test_a_stranger_reaches_no_guarded_agent(roost, relay, to):
    await Assistant.named("ada").introduce(ADA)
    await roost.idle()

    assert (await roost.post(letter(to))).startswith("550")
    await roost.idle()
    assert (len(relay.messages), roost.model.requests) == (1, [])


async def test_an_open_class_is_reached_by_its_name(serve, relay):
    roost = await serve(Lobby, default_kind="lobby")
    roost.model.will("One.").will("Two.")
    for to in ("LOBBY+Hall", "Hall"):
        await roost.post(letter(to))
    await roost.idle()

    assert len(roost.model.requests[1].messages) == 3
    assert [each["From"] for each in relay.messages] == [f"LOBBY+Hall@{DOMAIN}", f"Hall@{DOMAIN}"]


async def test_a_token_opens_a_users_agent_to_its_recipient_alone(roost, relay):
    roost.model.will("Your secret is 42.")
    await Assistant.named("ada").introduce(ADA)
    await roost.idle()
    [hello] = relay.messages

    assert "550 5.7.1 Reply from" in await roost.post(reply_to(hello, "Tell", "eve@example.org"))
    await roost.post(reply_to(hello, "Tell", ADA.upper(), Reply_To="eve@example.org"))
    await roost.idle()

    assert [each.rcpt_tos[0].lower() for each in relay.envelopes] == [ADA, ADA]
    assert relay.texts[1] == "Your secret is 42."


@pytest.mark.parametrize("end", ["expired", "destroyed", "made again"])
async def test_a_token_ends(roost, relay, end):
    await Assistant.named("ada").introduce(ADA)
    await roost.idle()
    await (roost.advance(31 * 24 * 3600) if end == "expired" else Assistant.named("ada").destroy())
    if end == "made again":
        await Assistant.named("ada").forget()

    assert "550 5.7.1 This conversation has" in await roost.post(reply_to(relay.messages[0], "Hi"))


@pytest.mark.parametrize("script", [[Failure("key sk-1", 400)], ["Half", Failure()], [""]])
async def test_the_sender_hears_when_the_model_fails(roost, relay, script):
    roost.model.will(*script).will(*script)
    await roost.post(letter("help"))
    await roost.advance(3600)

    assert relay.texts == [NOTICES.failure_notice]


@pytest.mark.parametrize(("method", "second"), [("stop", "Two."), ("forget", None)])
async def test_the_sender_hears_when_staff_end_the_reply(roost, relay, method, second):
    roost.model.will("Half", pause := Pause()).will("Two.")
    await roost.post(letter("desk"))
    await pause.reached()
    await roost.post(letter("desk"))
    await eventually(lambda: roost.http.get("/_roost/api/agent?id=support/desk"), has_one_job)
    await getattr(Support.named("desk"), method)()
    await roost.idle()

    assert relay.texts == [NOTICES.failure_notice, second or NOTICES.failure_notice]


def has_one_job(answer):
    return not [job for job in answer.json()["jobs"] if "email" in job["method"]]


async def test_one_senders_mail_does_not_cut_into_the_answer_to_another(roost, relay):
    roost.model.will("For Ada", pause := Pause(), ".").will("For Bob.")
    await roost.post(letter("lobby+hall"))
    await pause.reached()
    await roost.post(letter("lobby+hall", sender="bob@example.org"))
    await eventually(lambda: roost.http.get("/_roost/api/agent?id=lobby/hall"), has_one_job)
    pause.resume()
    await roost.idle()

    assert relay.texts == ["For Ada.", "For Bob."]
    assert [each.rcpt_tos for each in relay.envelopes] == [[ADA], ["bob@example.org"]]


@pytest.mark.parametrize("decision", ["approve", "reject"])
async def test_an_answer_waits_for_an_approval(roost, relay, decision):
    roost.model.will(Call("refund")).will("It is decided.")
    await roost.post(letter("help"))
    await roost.idle()
    await roost.restart(down_for=3600)

    assert relay.texts == [NOTICES.waiting_notice]
    assert await roost.app.approvals(User(ADA)) == []
    [waiting] = await roost.app.approvals(DEVELOPER)
    await getattr(roost.app.approvals, decision)(waiting.id, by=DEVELOPER)
    await roost.idle()

    assert relay.texts == [NOTICES.waiting_notice, "It is decided."]
    assert (roost.model.requests[1].last["content"] == "refunded") == (decision == "approve")


@pytest.mark.parametrize("how", ["stop", "clear", "regenerate", "stop once approved"])
async def test_the_sender_hears_when_staff_end_a_reply_that_waits(roost, relay, how):
    roost.model.will(Call("refund")).will(pause := Pause(), "Not mailed.")
    await roost.post(letter("desk"))
    await roost.idle()
    desk, staff = Support.named("desk"), roost.http_as(User("sam", roles=["staff"]))
    prompt, reply = await desk.history()
    if how == "stop once approved":  # It then waits behind another reply.
        await desk.respond("Hello")
        await pause.reached()
        [waiting] = await roost.app.approvals(DEVELOPER)
        await roost.app.approvals.approve(waiting.id, by=DEVELOPER)
    if how == "clear":
        await desk.forget()
    elif how == "regenerate":
        pause.resume()
        body = {"messages": [prompt], "trigger": "regenerate-message"}
        (await staff.post("/agents/support/desk/_chat", json=body)).raise_for_status()
    else:
        stop = Direct(f"{serving.__name__}:stop", reply["id"].encode(), None)  # As A2A does.
        assert await roost._router.ask("support/desk", stop, 60) == b"stopped"
    pause.resume()
    await roost.idle()

    assert relay.texts == [NOTICES.waiting_notice, NOTICES.failure_notice]


async def test_the_owner_decides_what_mail_asks_of_their_agent(roost, relay):
    roost.model.will(Call("refund"))
    await Assistant.named("ada").introduce(ADA)
    await roost.idle()
    await roost.post(reply_to(relay.messages[0], "Refund it"))
    await roost.idle()

    assert [each.name for each in await roost.app.approvals(User("ada"))] == ["refund"]


async def test_the_model_reads_attachments(roost):
    roost.model.will("Seen.")
    message = letter("desk")
    message.add_attachment(b"item,count\nkite,2\n", "text", "csv", filename="../../list.csv")
    message.add_attachment(b"\x89PNG", "image", "png", filename="kite.png")
    await roost.post(message)
    await roost.idle()

    text, table, picture = roost.model.requests[0].last["content"]
    assert "/list.csv" in text["text"] and table["text"].endswith("item,count\nkite,2\n")
    assert picture["image_url"]["url"] == "data:image/png;base64,iVBORw=="


@pytest.mark.parametrize(
    "marks",
    [
        {"Auto_Submitted": "auto-replied (vacation)"},
        {"Precedence": "Bulk"},
        {"X_Autoreply": "yes"},
        {"X_Auto_Response_Suppress": "All"},
        {"List_Id": "<news.example.org>"},
        {"sender": "MAILER-DAEMON@example.org"},
        {"sender": "no-reply@example.org"},
        {"envelope_sender": ""},
    ],
    ids=str,
)
async def test_automatic_mail_is_not_answered(roost, relay, marks):
    marks = dict(marks)
    envelope_sender = marks.pop("envelope_sender", None)

    assert (await roost.post(letter("desk", **marks), envelope_sender)).startswith("250")
    await roost.advance(3600)
    assert (relay.messages, roost.model.requests) == ([], [])
    assert not await roost.store.exists("support/desk")


async def test_a_chat_ignores_automatic_mail_that_on_email_passes_on(serve, relay):
    class Filing(Lobby):
        def on_email(self, email):
            self.email.send("files@example.org", email.subject, "Filed.")
            super().on_email(email)

    roost = await serve(Filing)
    await roost.post(letter("filing", Precedence="bulk"))
    await roost.idle()

    assert (relay.texts, roost.model.requests) == (["Filed."], [])


async def test_two_agents_do_not_answer_each_other(roost, relay):
    await Assistant.named("ada").introduce(f"help@{DOMAIN}")
    await roost.idle()

    assert (await roost.post(relay.messages[0])).startswith("250")
    await roost.idle()
    assert (len(relay.messages), roost.model.requests) == (1, [])


@pytest.mark.parametrize("header", ["From", "Reply-To"])
async def test_a_loop_with_an_unmarked_robot_ends(roost, relay, header):
    to = "help"
    for _ in range(5):
        roost.model.will("Thanks.")
        await roost.post(letter(to, "I am away."))
        await roost.idle()
        to = relay.messages[-1][header]
    if header == "Reply-To":  # Its first message had no token, and so was counted apart.
        await roost.post(letter(to, "I am away."))

    assert "550 5.7.1 One sender may write 5 times" in await roost.post(letter(to, "I am away."))


@pytest.mark.parametrize("commits", range(1, 10))
async def test_a_crash_after_any_commit_loses_and_repeats_nothing(roost, relay, commits):
    for _ in range(3):
        roost.model.will("The answer.")
    message = letter("desk")
    message.add_attachment(b"1", "text", "plain", filename="a.txt")
    roost.crash_after_commits(commits, Support)

    assert (await roost.post(message)).startswith("250")
    await roost.advance(3600)

    assert relay.texts == ["The answer."]
