"""`model="agent/KIND/NAME"`, through OpenAI's and Anthropic's own clients."""

from unittest.mock import ANY

import anthropic
import openai
import pytest

from actors import User
from actors.testing import Call, Failure, Pause
from tests.ingress.plain_http.desk.app import Desk
from tests.ingress.plain_http.kit import script, until_status

HI = {"model": "agent/desk/a", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
async def client(roost):
    options = {"api_key": "ada", "max_retries": 0}
    async with openai.AsyncOpenAI(base_url=f"{roost.url}/v1", **options) as client:
        yield client


async def test_it_answers_in_each_format_and_keeps_its_own_history(roost, client):
    script(roost, ["One.", Call("lookup", {"order": 7})], "Two.", "Three.", "Four.", "Five.")
    answer = await client.chat.completions.create(**HI)
    message = answer.choices[0].message
    assert (message.content, message.tool_calls) == ("One.\n\nTwo.", None)
    assert answer.usage.total_tokens > 0
    async with client.chat.completions.stream(**HI) as stream:
        assert (await stream.get_final_completion()).choices[0].message.content == "Three."
    assert (await client.responses.create(model=HI["model"], input="Hi")).output_text == "Four."
    other = anthropic.AsyncAnthropic(base_url=roost.url, api_key="ada")
    async with other, other.messages.stream(**HI, max_tokens=9) as stream:
        assert await stream.get_final_text() == "Five."
    assert len(await Desk.named("a").stored()) == 8


async def test_the_caller_runs_its_own_tools(roost, client):
    script(roost, [Call("weather", {"city": "Oslo"})], "It is cold.")
    tools = [
        {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
    ]
    choice = (await client.chat.completions.create(**HI, tools=tools)).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.arguments) == ("tool_calls", '{"city":"Oslo"}')
    result = {"role": "tool", "tool_call_id": call.id, "content": "-3"}
    messages = [*HI["messages"], choice.message, result]
    answer = await client.chat.completions.create(**HI | {"messages": messages}, tools=tools)
    assert answer.choices[0].message.content == "It is cold."
    assert roost.model.requests[-1].messages[-1]["content"] == "-3"


async def test_it_says_when_it_waits_for_approval_or_fails(roost, client):
    script(roost, [Call("refund", {"amount": 5})], [Failure("No.", status=400)])
    answer = await client.chat.completions.create(**HI)
    assert answer.choices[0].message.content == "This is waiting for approval: refund."
    with pytest.raises(openai.InternalServerError):
        await client.chat.completions.create(**HI)
    assert await Desk.named("a").refunded() == 0


async def test_leaving_stops_the_reply(roost, client):
    script(roost, ["One", pause := Pause()])
    async with await client.chat.completions.create(**HI, stream=True):
        await pause.reached()
    await until_status("stopped")


async def test_text_that_a_crash_lost_is_an_error_and_the_key_gets_the_rest(roost, client):
    script(roost, ["Lost", Pause()], "Kept.")
    keyed = HI | {"extra_headers": {"Idempotency-Key": "k"}}
    with pytest.raises(openai.APIError, match="restarted"):
        async for chunk in await client.chat.completions.create(**keyed, stream=True):
            if chunk.choices[0].delta.content:
                await roost.crash(Desk, "a")
    assert (await client.chat.completions.create(**keyed)).choices[0].message.content == "Kept."


async def test_the_access_rule_applies_and_other_models_go_to_the_gateway(roost):
    async def status(user, model):
        response = await roost.http_as(user).post(
            "/v1/chat/completions", json=HI | {"model": model}
        )
        return response.status_code, response.text

    assert (await status(None, "agent/desk/a"))[0] == 401
    assert (await status(User("watcher"), "agent/desk/a"))[0] == 403
    for model in ("agent/till/a", "agent/none/a", "agent/desk", "agent/desk/a/b"):
        code, text = await status(User("ada"), model)
        assert (code, "model_not_found" in text) == (404, True)
    assert await status(User("ada"), "default") == (404, "The sandbox has no gateway.")


PIXELS = {"type": "base64", "media_type": "image/png", "data": "cGl4ZWxz"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cGl4ZWxz"}}


@pytest.mark.parametrize(
    ("inside", "after", "seen"),
    [
        ([], [], []),
        ([], [{"type": "text", "text": "Be brief."}], ["Be brief."]),
        ([{"type": "image", "source": PIXELS}], [], [[ANY, IMAGE]]),
    ],
)
async def test_a_result_in_blocks_reaches_the_model_with_what_follows(roost, inside, after, seen):
    script(roost, [Call("timezone")], "Noon.")
    async with anthropic.AsyncAnthropic(base_url=roost.url, api_key="ada") as client:
        [call] = (await client.messages.create(**HI, max_tokens=9)).content
        content = [{"type": "text", "text": "UTC"}, *inside]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": content}
        more = [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result, *after]},
        ]
        answer = await client.messages.create(
            model=HI["model"], messages=HI["messages"] + more, max_tokens=9
        )
    assert answer.content[0].text == "Noon."
    sent = [each["content"] for each in roost.model.requests[-1].messages]
    assert sent[-1 - len(seen) :] == ["UTC", *seen]


async def test_a_file_keeps_its_name_and_type(roost, client):
    script(roost, "Read.")
    given = {"filename": "a.txt", "file_data": "data:text/plain;base64,UGF5"}
    file = {"type": "file", "file": given}
    await client.chat.completions.create(**HI | {"messages": [{"role": "user", "content": [file]}]})
    [part] = (await Desk.named("a").stored())[0]["parts"]
    assert (part["filename"], part["mediaType"]) == ("a.txt", "text/plain")
