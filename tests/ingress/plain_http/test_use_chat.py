"""The AI SDK's unmodified `Chat`, which is all of `useChat` but the React state."""

import pytest

from actors.testing import Call, Failure, Pause
from tests.ingress.plain_http.desk.app import Desk
from tests.ingress.plain_http.kit import DESK, NEW_CHAT, content, script, until_status
from tests.support.waiting import eventually


class Page:
    def __init__(self, node):
        self.run = node.run

    async def do(self, action, *args):
        await self.run("(action, args) => chat[action](...args)", action, args)

    async def begin(self, action, *args):
        await self.run("(action, args) => void chat[action](...args)", action, args)

    async def until_shows(self, text):
        await eventually(
            lambda: self.run("() => JSON.stringify(chat.messages)"), lambda s: text in s
        )

    async def agrees_with_server(self):
        await eventually(lambda: self.run("() => chat.status"), lambda status: status == "ready")
        shown, stored = await self.run("() => chat.messages"), await Desk.named("a").stored()
        assert [(m["id"], content(m)) for m in shown] == [(m["id"], content(m)) for m in stored]
        return shown


@pytest.fixture
async def page(roost, node):
    await node.run(NEW_CHAT, roost.url + DESK)
    return Page(node)


async def test_it_sends_edits_regenerates_and_shows_errors(roost, page):
    script(roost, [Call("lookup", {"order": 7})], "Shipped.", "Again.", "Edited.")
    await page.do("sendMessage", {"text": "Where is it?"})
    prompt, _ = await page.agrees_with_server()
    await page.do("regenerate")
    assert content((await page.agrees_with_server())[1])[0]["text"] == "Again."
    await page.do("sendMessage", {"text": "Hi", "messageId": prompt["id"]})
    assert content((await page.agrees_with_server())[1])[0]["text"] == "Edited."
    script(roost, [Failure("No.", status=400)], "Better.")
    await page.do("sendMessage", {"text": "More"})
    assert "The model could not answer" in await page.run("() => chat.error.message")
    await page.do("regenerate")
    assert len(await page.agrees_with_server()) == 4


@pytest.mark.parametrize("approved", [True, False])
async def test_client_tools_and_approvals(roost, page, approved):
    script(roost, [Call("timezone")], [Call("refund", {"amount": 5})], "Done.")
    await page.do("sendMessage", {"text": "Refund me"})
    await page.until_shows("approval-requested")
    asked = (await page.agrees_with_server())[-1]["parts"][-1]["approval"]
    await page.do("addToolApprovalResponse", {"id": asked["id"], "approved": approved})
    await page.until_shows("Done.")
    timezone, refund, _ = content((await page.agrees_with_server())[-1])
    assert timezone["output"] == "UTC"
    assert refund["state"] == ("output-available" if approved else "output-denied")
    assert await Desk.named("a").refunded() == (5 if approved else 0)


async def test_a_reply_goes_on_through_a_reload_and_a_crash(roost, page):
    first = ["Looking.", Call("lookup", {"order": 7})]
    script(roost, first, ["Lost", Pause()], ["Kept", pause := Pause(), " whole."])
    await page.begin("sendMessage", {"text": "Where is it?"})
    await page.until_shows("Lost")
    await page.do("stop")
    await page.run(NEW_CHAT, roost.url + DESK)
    await page.begin("resumeStream")
    await page.until_shows("Lost")
    await roost.crash(Desk, "a")
    await page.until_shows("Kept")
    await page.do("stop")
    await page.run(NEW_CHAT, roost.url + DESK)
    await page.begin("resumeStream")
    await page.until_shows("Kept")
    pause.resume()
    await page.until_shows("whole")
    assert len(await page.agrees_with_server()) == 2


async def test_stop_keeps_the_text_and_sends_no_results_again(roost, page):
    script(roost, ["One", Call("hang")])
    await page.begin("sendMessage", {"text": "Hi"})
    await page.until_shows("input-available")
    await roost.ada.post(f"{DESK}/_chat/stop")
    await until_status("stopped")
    await page.agrees_with_server()
    assert await page.run("() => requests") == 1


async def test_a_proxy_is_told_not_to_compress_the_stream(roost):
    response = await roost.ada.post(f"{DESK}/_chat", json={"text": "who"})
    assert "no-transform" in response.headers["cache-control"]
    asked = {"model": "agent/desk/a", "input": "who", "stream": True}
    response = await roost.ada.post("/v1/responses", json=asked)
    assert "no-transform" in response.headers["cache-control"]
