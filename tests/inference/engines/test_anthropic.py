"""How a request is fitted to each of Anthropic's models."""

import json

import openai
import pytest
from pydantic import BaseModel, Field

from tests.support.gateway import HELLO, TOOLS, step_after
from tests.support.provider import reply
from tests.support.provider_apis import Claude, named_events

SAYS_HI = Claude.says(Claude.text("Hi"))
BOTH_WAYS = pytest.mark.parametrize("streams", [False, True])


@pytest.fixture
async def running(serve_gateway, provider):
    provider.script(SAYS_HI)
    models = {
        "default": Claude.settings(provider, retries=1),
        "older": Claude.settings(provider, "claude-haiku-4-5"),
        "unforced": Claude.settings(provider, "claude-fable-5-2"),
    }
    return await serve_gateway(models, max_retry_wait=0)


async def test_the_options_of_a_request_are_carried_over(running, provider):
    options = {"tool_choice": "required", "parallel_tool_calls": False, "stop": "END"}

    assert await running.chat("older", tools=TOOLS, max_tokens=9, user="ada", **options) == "Hi"

    [seen] = provider.seen
    assert seen.path == "/v1/messages"
    assert seen.body["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}
    assert (seen.body["stop_sequences"], seen.body["max_tokens"]) == (["END"], 9)
    assert [tool["name"] for tool in seen.body["tools"]] == ["weather", "now"]


@BOTH_WAYS
async def test_thinking_goes_back_exactly_and_in_its_place(running, provider, streams):
    hidden = {"type": "redacted_thinking", "data": "secret"}
    content = [
        *(Claude.thinking("Hm, the time.", "signed"), Claude.text("So"), hidden),
        *(Claude.text(" then"), Claude.call("toolu_1", "now")),
    ]
    provider.script(Claude.says(*content, stop_reason="tool_use"), SAYS_HI)

    choice = await running.choice(tools=TOOLS, stream=streams)
    await running.chat(tools=TOOLS, messages=[*HELLO, *step_after(choice.message, "12:00")])

    _, step, results = provider.seen[1].body["messages"]
    assert step["content"] == content
    assert results["content"][0]["tool_use_id"] == "toolu_1"


async def test_prompts_are_cached_by_default_and_where_the_caller_marks_them(running, provider):
    mark = {"type": "ephemeral", "ttl": "1h"}
    marked = [{**Claude.text("A long document"), "cache_control": mark}, Claude.text("Why?")]

    await running.chat()
    await running.chat(messages=[{"role": "user", "content": marked}])

    assert "cache_control" in json.dumps(provider.seen[0].body)
    assert provider.seen[1].body["messages"][0]["content"][0] == marked[0]


@BOTH_WAYS
async def test_a_model_that_cannot_be_forced_is_told_to_call_the_tool(running, provider, streams):
    named = {"type": "function", "function": {"name": "now"}}

    await running.chat("unforced", tools=TOOLS, tool_choice=named, stream=streams)

    [seen] = provider.seen
    assert seen.body["tool_choice"]["type"] == "auto"
    assert [tool["name"] for tool in seen.body["tools"]] == ["now"]
    assert "must answer by calling" in json.dumps(seen.body["system"])


async def test_an_effort_goes_only_to_a_model_that_has_one(running, provider):
    await running.chat(reasoning_effort="high")
    await running.chat("older", reasoning_effort="high")

    newer, older = (seen.body for seen in provider.seen)
    assert newer["output_config"]["effort"] == "high"
    assert "output_config" not in older
    assert older["max_tokens"] > older["thinking"]["budget_tokens"]


async def test_a_union_at_the_top_of_a_tools_schema_is_merged(running, provider):
    by_id = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    by_name = {"type": "object", "properties": {"name": {"type": "string"}}}
    schema = {"anyOf": [by_id, {"$ref": "#/$defs/Name"}], "$defs": {"Name": by_name}}

    await running.chat(
        tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}]
    )

    [tool] = provider.seen[0].body["tools"]
    assert (tool["input_schema"]["type"], "anyOf" in tool["input_schema"]) == ("object", False)
    assert tool["input_schema"]["properties"] == by_id["properties"] | by_name["properties"]
    assert '"required":["id"]' in tool["description"]


async def test_there_is_room_for_long_thinking_unless_the_budget_has_none(serve_gateway, provider):
    provider.script(SAYS_HI)
    budgets = [{"per": "user", "match": name, "tokens": int(name)} for name in ("99000", "9000")]
    running = await serve_gateway({"default": Claude.settings(provider)}, limits=budgets)

    for user in ("free", "99000", "9000"):
        await running.chat(client=running.client(user=user))

    free, rich, poor = (seen.body["max_tokens"] for seen in provider.seen)
    assert (free >= 64_000, rich, poor) == (True, 32_000, 8000)


@BOTH_WAYS
async def test_citations_reach_the_caller(running, provider, streams):
    source = {"url": "https://example.com/herons", "title": "Herons"}
    cited = {"type": "web_search_result_location", "cited_text": "Grey", "encrypted_index": "x"}
    claim = Claude.text("are grey") | {"citations": [cited | source]}
    provider.script(Claude.says(Claude.text("Herons "), claim))

    message = (await running.choice(stream=streams)).message

    [annotation] = message.to_dict()["annotations"]
    assert annotation["url_citation"] == source | {"start_index": 7, "end_index": 15}


async def test_a_strict_tool_stays_strict_and_a_call_that_breaks_it_is_dropped(running, provider):
    broken = Claude.says(Claude.call("a", "now", wrong=1), stop_reason="schema_enforcement_failed")
    provider.script(broken, SAYS_HI)
    tool = {"type": "function", "function": {"name": "now", "strict": True}}

    assert await running.chat(tools=[tool], max_tokens=99) == "Hi"

    [sent] = provider.seen[0].body["tools"]
    assert (sent["strict"], sent["input_schema"]["additionalProperties"]) == (True, False)


async def test_only_what_may_pass_is_retried(running, provider):
    provider.script(named_events([Claude.error("billing_error")]), SAYS_HI)
    with pytest.raises(openai.APIError, match="402"):
        await running.chat(stream=True)

    started = Claude.events()[0]
    for passing in (
        reply(Claude.error("not_found_error"), 404, x_should_retry="true"),
        reply(Claude.error("overloaded_error"), 529),
        named_events([started, Claude.error("overloaded_error")]),
    ):
        provider.script(passing, SAYS_HI)
        assert await running.chat(stream=True) == "Hi"


async def test_structured_output_keeps_to_what_the_api_enforces(running, provider):
    class Rating(BaseModel):
        stars: int = Field(ge=1)

    provider.script(Claude.says(Claude.text('{"stars": 4}')))

    chat = running.client().chat.completions
    answer = await chat.parse(model="default", messages=HELLO, response_format=Rating)

    assert answer.choices[0].message.parsed == Rating(stars=4)
    stars = provider.seen[0].body["output_config"]["format"]["schema"]["properties"]["stars"]
    assert "minimum" not in stars
    assert "minimum" in stars["description"]


async def test_any_json_object_is_asked_for_in_words(running, provider):
    provider.script(Claude.says(Claude.text('```json\n{"a": 1}\n```')))

    assert json.loads(await running.chat(response_format={"type": "json_object"})) == {"a": 1}

    assert "JSON" in json.dumps(provider.seen[0].body["system"])


async def test_a_refusal_says_so(running, provider):
    provider.script(Claude.says(Claude.text("Hi"), stop_reason="refusal"))

    assert (await running.choice()).finish_reason == "content_filter"


async def test_what_cannot_be_carried_over_is_refused(running, provider):
    def user(part):
        return {"messages": [{"role": "user", "content": [part]}]}

    for options in (
        {"n": 2},
        {"logprobs": True},
        {"reasoning_effort": "much"},
        {"tools": [{"type": "function"}]},
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}},
        {"messages": [{"role": "tool", "content": "No id"}]},
        user({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
        user({"type": "image_url", "image_url": {"url": "file:///a.png"}}),
        user({"type": "file", "file": {"file_id": "file_1"}}),
    ):
        with pytest.raises(openai.BadRequestError):
            await running.chat(**options)
    assert provider.seen == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"thinkng": "low"}, "Did you mean `thinking`?"),
        ({"thinking": "lots"}, "`thinking` in model_settings is wrong: .*'low'"),
    ],
)
async def test_a_mistake_in_model_settings_is_named(serve_gateway, provider, given, message):
    running = await serve_gateway({"default": Claude.settings(provider, model_settings=given)})

    with pytest.raises(openai.APIStatusError, match=message):
        await running.chat()
    assert provider.seen == []


async def test_a_providers_own_model_settings_are_taken(serve_gateway, provider):
    provider.script(SAYS_HI)
    given = {"anthropic_effort": "low", "cache": False, "temperature": 1, "timeout": 30}
    running = await serve_gateway({"default": Claude.settings(provider, model_settings=given)})

    assert await running.chat() == "Hi"
    assert provider.seen[0].body["output_config"]["effort"] == "low"


async def test_a_system_prompt_keeps_the_lifetime_of_its_cache(running, provider):
    system = [{**Claude.text("Be brief."), "cache_control": {"type": "ephemeral", "ttl": "1h"}}]

    await running.anthropic().messages.create(
        model="default", max_tokens=9, system=system, messages=HELLO
    )

    sent = json.dumps(provider.seen[0].body)
    assert '"1h"' in sent and '"5m"' not in sent


async def test_a_choice_of_a_tool_that_is_not_offered_is_refused(running):
    named = {"type": "function", "function": {"name": "then"}}

    with pytest.raises(openai.BadRequestError, match="'then', which is not among the tools"):
        await running.chat(tools=TOOLS, tool_choice=named)
