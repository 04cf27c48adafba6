"""`/v1/responses` and `/v1/messages`, through their makers' own SDKs."""

import asyncio
import hashlib
import json

import anthropic
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.support.gateway import HELLO, WEATHER
from tests.support.provider import CUT, DONE, USAGE, chunk, completion, failure, reply, says, stream
from tests.support.provider_apis import Claude, Gemini, Responses, either

BOTH_WAYS = pytest.mark.parametrize("streams", [False, True])
PNG = "data:image/png;base64,cGl4ZWxz"
SIGNATURE = "c2lnbmVkIQ=="


class ResponsesCaller:
    ERROR = openai.APIError

    def __init__(self, running):
        self.api, self.history = running.client().responses, list(HELLO)
        self.options = {"model": "default", "input": self.history}
        self.options["tools"] = [{"type": "function", "name": "weather", "parameters": WEATHER}]

    async def ask(self, streams):
        """Return the text, the reasoning, the calls that may run, and whether it was cut off."""
        if not streams:
            answer = await self.api.create(**self.options)
        else:
            async with self.api.stream(**self.options) as events:
                answer = [event async for event in events][-1].response
        self.history += [item.to_dict() for item in answer.output]
        self.calls = [
            x for x in answer.output if x.type == "function_call" and x.status == "completed"
        ]
        thoughts = [p.text for x in answer.output if x.type == "reasoning" for p in x.summary]
        calls = [json.loads(call.arguments) for call in self.calls]
        return answer.output_text, "".join(thoughts), calls, answer.status == "incomplete"

    def answer_calls(self, text):
        results = [{"call_id": call.call_id, "output": text} for call in self.calls]
        self.history += [{"type": "function_call_output", **each} for each in results]


class MessagesCaller:
    ERROR = anthropic.APIError

    def __init__(self, running):
        self.api, self.history = running.anthropic().messages, list(HELLO)
        self.options = {"model": "default", "messages": self.history, "max_tokens": 999}
        self.options["tools"] = [{"name": "weather", "input_schema": WEATHER}]

    async def ask(self, streams):
        if not streams:
            answer = await self.api.create(**self.options)
            finished = answer.content
        else:
            async with self.api.stream(**self.options) as events:
                finished = [e.content_block async for e in events if e.type == "content_block_stop"]
                answer = await events.get_final_message()
        self.history.append({"role": "assistant", "content": answer.content})
        self.calls = [block for block in finished if block.type == "tool_use"]
        assert (answer.stop_reason == "tool_use") <= bool(self.calls)
        text = "".join(block.text for block in answer.content if block.type == "text")
        thoughts = "".join(block.thinking for block in answer.content if block.type == "thinking")
        return text, thoughts, [x.input for x in self.calls], answer.stop_reason == "max_tokens"

    def answer_calls(self, text):
        results = [
            {"type": "tool_result", "tool_use_id": x.id, "content": text} for x in self.calls
        ]
        self.history.append({"role": "user", "content": results})


EACH_CALLER = pytest.mark.parametrize("kind", [ResponsesCaller, MessagesCaller])


@pytest.fixture
async def running(serve_gateway, provider):
    return await serve_gateway({"default": provider.model(retries=0)})


def call(index, arguments, name="weather"):
    return {"index": index, "id": f"c{index}", "function": {"name": name, "arguments": arguments}}


def more(index, arguments):
    return chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]})


@EACH_CALLER
@BOTH_WAYS
async def test_a_tool_loop_on_a_chat_completions_server(running, provider, kind, streams):
    calls = [call(0, '{"city":"Oslo"}'), call(1, '{"city":"Rome"}'), call(2, "")]
    interleaved = stream(
        *(
            chunk({"reasoning_content": "Hm"}),
            chunk({"content": "Check"}),
            chunk({"content": "ing"}),
        ),
        chunk({"tool_calls": [call(0, '{"city":'), call(1, '{"city":'), call(2, "")]}),
        *(more(1, '"Rome"}'), more(0, '"Oslo"}'), chunk(finish="tool_calls", usage=USAGE), DONE),
    )
    whole = completion("Checking", "tool_calls", tool_calls=calls, reasoning_content="Hm")
    provider.script(either(whole, interleaved), says("Rain"))
    caller = kind(running)

    first = await caller.ask(streams)
    caller.answer_calls("Wet")
    second = await caller.ask(streams)

    assert first == ("Checking", "Hm", [{"city": "Oslo"}, {"city": "Rome"}, {}], False)
    assert second == ("Rain", "", [], False)
    question, step, *results = provider.seen[1].body["messages"]
    assert (question, step["content"], step["reasoning_content"]) == (HELLO[0], "Checking", "Hm")
    ids = [each["id"] for each in step["tool_calls"]]
    assert results == [{"role": "tool", "tool_call_id": id, "content": "Wet"} for id in ids]
    assert {each["route"] for each in await running.log(2)} <= {"responses", "messages"}


@EACH_CALLER
@pytest.mark.parametrize("api", [Claude, Responses, Gemini])
async def test_a_tool_loop_on_any_provider(serve_gateway, provider, kind, api):
    step = [api.thinking("Hm", SIGNATURE), api.call("a", "weather", city="Oslo")]
    provider.script(api.says(*step), api.says(api.text("Rain")))
    caller = kind(await serve_gateway({"default": api.settings(provider)}))

    assert await caller.ask(streams=True) == ("", "Hm", [{"city": "Oslo"}], False)
    caller.answer_calls("Wet")
    assert await caller.ask(streams=True) == ("Rain", "", [], False)

    assert SIGNATURE in json.dumps(provider.seen[1].body)


@EACH_CALLER
@BOTH_WAYS
@pytest.mark.parametrize("written", ["", '{"city":', '{"city":"Ro"}'])
async def test_a_call_that_was_cut_off_is_never_finished(running, provider, kind, streams, written):
    calls = [call(0, '{"city":"Oslo"}'), call(1, written)]
    events = stream(chunk({"tool_calls": calls}), chunk(finish="length"), DONE)
    provider.script(either(completion(None, "length", tool_calls=calls), events))

    assert await kind(running).ask(streams) == ("", "", [{"city": "Oslo"}], True)


@EACH_CALLER
async def test_failures_come_in_the_callers_format(running, provider, kind):
    for handler, words in [
        (failure(400, "Too long"), "Too long"),
        (stream(chunk({"content": "Hi"}), {"error": {"message": "On fire"}}), "On fire"),
        (stream(chunk({"content": "Hi"}), CUT), "broke off"),
    ]:
        provider.script(handler)
        with pytest.raises(kind.ERROR, match=words):
            await kind(running).ask(streams=True)


@EACH_CALLER
@BOTH_WAYS
async def test_a_cached_answer_is_translated_too(serve_gateway, provider, kind, streams):
    running = await serve_gateway({"default": provider.model(cache_seconds=60)})

    assert [(await kind(running).ask(streams))[0] for _ in range(2)] == ["Hi there"] * 2

    assert len(provider.seen) == 1


async def test_each_token_arrives_before_the_next_is_written(running, provider):
    read = asyncio.Event()
    provider.script(
        stream(chunk({"content": "one"}), read, chunk({"content": "two"}, "stop"), DONE)
    )

    async with running.anthropic().messages.stream(
        model="default", messages=HELLO, max_tokens=9
    ) as events:
        assert await anext(events.text_stream) == "one"
        read.set()
        assert await anext(events.text_stream) == "two"


async def test_all_that_is_sent_fits_the_sdks_own_types(running, provider):
    cited = {"type": "url_citation", "url_citation": {"url": "https://example.com", "title": "A"}}
    delta = {"reasoning": "Hm", "content": "Hi", "annotations": [cited]}
    delta |= {"images": [{"image_url": {"url": PNG}}], "tool_calls": [call(0, "{}")]}
    counts = USAGE | {"prompt_tokens_details": {"cached_tokens": 4}}
    provider.script(stream(chunk(delta, "tool_calls", usage=counts), DONE))

    async def events(route, **body):
        answer = await running.http.post(route, json={"model": "default", "stream": True, **body})
        return [json.loads(x[6:]) for x in answer.text.splitlines() if x.startswith("data: ")]

    responses = await events("/v1/responses", input="Hello")
    messages = await events("/v1/messages", messages=HELLO, max_tokens=99)

    TypeAdapter(list[ResponseStreamEvent]).validate_python(responses)
    TypeAdapter(list[anthropic.types.RawMessageStreamEvent]).validate_python(messages)
    assert [each["sequence_number"] for each in responses] == list(range(len(responses)))
    final = Response.model_validate(responses[-1]["response"])
    assert final.output[1].content[0].annotations[0].url == "https://example.com"
    streamed = [each["annotation"]["url"] for each in responses if "annotation" in each]
    assert streamed == ["https://example.com"]
    assert (final.output[2].result, final.usage.input_tokens_details.cached_tokens) == (
        "cGl4ZWxz",
        4,
    )
    assert (messages[-2]["usage"]["input_tokens"], messages[-2]["usage"]["output_tokens"]) == (6, 5)
    assert "https://example.com" in json.dumps(messages)


async def test_a_responses_request_is_carried_over(running, provider):
    class Rating(BaseModel):
        stars: int

    provider.script(says('{"stars": 4}'))
    picture = [{"type": "input_text", "text": "Rate"}, {"type": "input_image", "image_url": PNG}]

    answer = await running.client().responses.parse(
        model="default",
        instructions="Be brief.",
        input=[{"role": "developer", "content": "Be fair."}, {"role": "user", "content": picture}],
        text_format=Rating,
        max_output_tokens=50,
        reasoning={"effort": "low"},
    )

    assert answer.output_parsed == Rating(stars=4)
    sent = provider.seen[0].body
    assert sent["messages"][0] == {"role": "system", "content": "Be brief.\n\nBe fair."}
    assert sent["messages"][1]["content"][1] == {"type": "image_url", "image_url": {"url": PNG}}
    assert (sent["max_tokens"], sent["reasoning_effort"]) == (50, "low")
    assert sent["response_format"]["json_schema"]["name"] == "Rating"


async def test_custom_tools_and_namespaces_work_on_any_model(running, provider):
    calls = [call(0, '{"input": "*** Patch"}', "apply_patch"), call(1, "{}", "crm__find")]
    provider.script(reply(completion(None, "tool_calls", tool_calls=calls)))
    inner = [{"type": "function", "name": "find"}]
    tools = [
        {"type": "custom", "name": "apply_patch"},
        {"type": "namespace", "name": "crm", "tools": inner},
    ]
    create = running.client().responses.create

    patch, find = (await create(model="default", input="Go", tools=tools)).output
    await create(model="default", input=[*HELLO, patch.to_dict(), find.to_dict()], tools=tools)

    assert (patch.type, patch.input) == ("custom_tool_call", "*** Patch")
    assert (find.namespace, find.name) == ("crm", "find")
    sent = [each["function"] for each in provider.seen[1].body["messages"][1]["tool_calls"]]
    assert [(each["name"], json.loads(each["arguments"])) for each in sent] == [
        ("apply_patch", {"input": "*** Patch"}),
        ("crm__find", {}),
    ]


async def test_a_messages_request_is_carried_over(running, provider):
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "cGl4ZWxz"},
    }
    note = {"type": "document", "title": "Note", "source": {"type": "text", "data": "Pay"}}
    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [image]}
    marked = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}

    await running.anthropic().beta.messages.create(
        model="default",
        max_tokens=50,
        system=[marked],
        messages=[
            {"role": "user", "content": [note, marked | {"text": "Why?"}]},
            {"role": "assistant", "content": [Claude.thinking("Hm", ""), Claude.call("a", "now")]},
            {"role": "user", "content": [result]},
        ],
        tools=[{"name": "now", "input_schema": {"type": "object"}}],
        tool_choice={"type": "any"},
        stop_sequences=["END"],
        metadata={"user_id": "ada"},
    )

    sent = provider.seen[0].body
    system, question, _, told, files = sent["messages"]
    assert (system["content"], question["content"]) == ("Be brief.", "Note\n\nPay\n\nWhy?")
    assert (told["content"], files["content"][1]["image_url"]["url"]) == ("The call failed.", PNG)
    assert (sent["tool_choice"], sent["stop"], sent["user"]) == ("required", ["END"], "ada")


async def test_a_user_id_that_is_too_long_for_chat_servers_is_hashed(running, provider):
    """Anthropic takes 512 characters, and its coding assistant sends about 150."""
    user = "u" * 150
    await running.anthropic().messages.create(
        model="default", max_tokens=50, messages=HELLO, metadata={"user_id": user}
    )
    assert provider.seen[0].body["user"] == hashlib.sha256(user.encode()).hexdigest()


async def stopped_by(running, streams, *stops):
    api = running.anthropic().messages
    options = {"model": "default", "max_tokens": 50, "messages": HELLO, "stop_sequences": stops}
    if streams:
        async with api.stream(**options) as events:
            answer = await events.get_final_message()
    else:
        answer = await api.create(**options)
    return answer.stop_reason, answer.stop_sequence


@BOTH_WAYS
@pytest.mark.parametrize(
    ("told", "expected"),
    [
        ({"stop_reason": "END"}, ("stop_sequence", "END")),
        ({"matched_stop": "END"}, ("stop_sequence", "END")),
        ({"stop_reason": 128009}, ("end_turn", None)),
        ({"matched_stop": "<|im_end|>"}, ("end_turn", None)),
    ],
)
async def test_a_relayed_servers_stop_sequence_is_reported(
    running, provider, streams, told, expected
):
    whole, last = completion("Hi"), chunk(finish="stop")
    for each in (whole, last):
        each["choices"][0] |= told
    provider.script(stream(chunk({"content": "Hi"}), last, DONE) if streams else reply(whole))

    assert await stopped_by(running, streams, "STOP", "END") == expected


@BOTH_WAYS
async def test_anthropics_stop_sequence_is_reported(serve_gateway, provider, streams):
    provider.script(Claude.says(Claude.text("Hi"), stop_reason="stop_sequence"))
    running = await serve_gateway({"default": Claude.settings(provider)})

    assert await stopped_by(running, streams, "END") == ("stop_sequence", "END")
    assert await stopped_by(running, streams, "STOP", "END") == ("stop_sequence", None)


async def test_tokens_are_counted_without_asking_the_model(running, provider):
    messages = [{"role": "user", "content": "word " * 800}]

    counted = await running.anthropic().messages.count_tokens(model="default", messages=messages)

    assert (1000 <= counted.input_tokens < 1100, provider.seen) == (True, [])


async def test_anthropics_clients_need_a_key_in_either_header(serve_gateway, provider):
    running = await serve_gateway({"default": provider.model()}, require_key=True)
    body = {"model": "default", "messages": HELLO, "max_tokens": 9}

    with pytest.raises(anthropic.AuthenticationError) as refused:
        await running.anthropic("wrong").messages.create(**body)
    key = await running.new_key("laptop")
    answer = await running.http.post("/v1/messages", json=body, headers={"x-api-key": key})

    assert refused.value.body["error"]["type"] == "authentication_error"
    assert answer.json()["content"] == [{"type": "text", "text": "Hi there"}]


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("responses", {}, "lacks the field 'input'"),
        ("responses", {"input": 7}, "wrong type"),
        ("responses", {"input": []}, "messages"),
        ("responses", {"input": "Hi", "previous_response_id": "resp_1"}, "stores no responses"),
        ("responses", {"input": "Hi", "tools": [{"type": "web_search"}]}, "'web_search'"),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "'item_reference'"),
        (
            "responses",
            {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
            "data: URL",
        ),
        ("messages", {"messages": ["Hi"]}, "wrong type"),
        ("messages", {"messages": HELLO, "max_tokens": "9"}, "max_tokens"),
        ("messages", {"messages": HELLO, "tools": [{"type": "web_search_20250305"}]}, "web_search"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "video"}]}]}, "'video'"),
    ],
)
async def test_what_cannot_be_carried_over_is_refused(running, provider, route, body, words):
    answer = await running.http.post(f"/v1/{route}", json=body)

    assert (answer.status_code, provider.seen) == (400, [])
    assert words in answer.json()["error"]["message"]
