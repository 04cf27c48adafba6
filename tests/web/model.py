"""A model server that answers each phrase of the pages' tests in its own way."""

import asyncio
import base64
import contextlib
import io
import json
import re
import threading
import wave

from aiohttp import web

from actors.features.threads import titles
from tests.support import provider as mock

MARKUP = """<img src=x onerror="window.ran=1"><script>window.ran=1</script><b id="markup">b</b>"""
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)

CALLS = {
    "What is the weather in (.*)\\?": ("get_weather", "city"),
    "What is my time zone": ("get_timezone", None),
    "Cancel my reminders": ("cancel_reminders", None),
    "Where is order (\\d+)": ("lookup_order", "order_id"),
    "(.*) Open a ticket": ("create_ticket", "text"),
    "Note: (.*)": ("add_note", "text"),
    "Delete my notes": ("delete_notes", None),
    "Book a table": ("book", None),
    "Sign it": ("sign", None),
    "Delegate: (.*)": ("ask_deputy", "request"),
    "Leave for later: (.*)": ("ask_later", "request"),
    "Refund (.*)": ("refund", "item"),
    "(?s).*Look up (.*)": ("search_documents", "query"),
    "Remember that (.*)": ("remember", "text"),
    "(?s).*Run: (.*)": ("run_python", "code"),
}
SAYINGS = {
    "Show me Markdown": (
        "An agent keeps its data in **three** places:\n\n"
        "| Place | For |\n|---|---|\n| `state` | what clients see |\n| `kv` | single values |\n"
        "| `sql` | rows |\n\n```python\nself.state.count += 1  # stored with the turn\n```"
    ),
    "Link to it": "![one](plot-1.png), [two](/mnt/data/a.csv), [three](/help)",
    "Show me markup": (
        f"{MARKUP}\n\n[a link](javascript:window.ran=1) ![a picture](http://127.0.0.1:9/pixel)"
    ),
}


class Model:
    """Its "Tell a story" stops half-way until `go_on` is set.

    Until it is `mended`, it fails at "Fail" and after a tool's result about Lima, is silent at
    "Think hard", and gives an empty answer to "Say nothing".
    """

    def __init__(self):
        self.go_on = threading.Event()
        self.mended = False
        self.provider = mock.Provider()
        self.provider.script(self._answer)

    def settings(self, name="default", task="chat", more=""):
        return (
            f'\n[models.{name}]\nengine = "openai"\nmodel = "gpt-4o-mini"\ntask = "{task}"\n'
            f'base_url = "{self.provider.url}/v1"\nretries = 0\n{more}\n'
        )

    async def _answer(self, request):
        if answer := _OTHER_TASKS.get(request.path.removeprefix("/v1/")):
            return answer()
        body = await request.json()
        last = body["messages"][-1]
        text = last["content"]
        if isinstance(text, list):
            text = " ".join(part.get("text", "[a picture]") for part in text)
        if body["messages"][0]["content"] == titles.INSTRUCTIONS:
            return await mock.says(" ".join(text.split()[:4]))(request)
        if "response_format" in body:
            return await mock.says('{"priority": "high"}')(request)
        if "Lima" in text and last["role"] == "tool" and not self.mended:
            return await mock.failure(500, "The model is on fire")(request)
        if text == "Say nothing" and not self.mended:
            return await mock.says("")(request)
        if text == "Think hard" and not self.mended:
            while not self.mended:
                await asyncio.sleep(0.02)
        if last["role"] == "tool":
            return await mock.says("The tool says: ", text)(request)
        if text.endswith("Fail") and not self.mended:
            return await mock.failure(500, "The model is on fire")(request)
        if text == "Refuse":
            refusal = mock.chunk({"role": "assistant", "refusal": "I cannot help with that."})
            return await mock.stream(refusal, mock.chunk(finish="stop"), mock.DONE)(request)
        if text == "Tell a story":
            return await self._story(request)
        if found := re.match("(?s).*Research: (.*)", text):
            requests = [{"request": each} for each in found[1].split("; ")]
            return await _call("ask_researcher", *requests)(request)
        for pattern, (tool, parameter) in CALLS.items():
            if found := re.match(pattern, text):
                names = [each["function"]["name"] for each in body["tools"]]
                name = next(name for name in names if name.endswith(tool))
                return await _call(name, {parameter: found[1]} if parameter else {})(request)
        return await mock.says(SAYINGS.get(text, f"You said: {text}"))(request)

    async def _story(self, request):
        self.go_on.clear()
        released = asyncio.Event()

        async def release():
            while not self.go_on.is_set():
                await asyncio.sleep(0.02)
            released.set()

        first, second, *rest = mock.text_events("Once upon a time", " they lived happily.")
        releasing = asyncio.create_task(release())
        try:
            return await mock.stream(first, second, released, *rest)(request)
        finally:
            releasing.cancel()


def _call(name, *arguments):
    functions = [{"name": name, "arguments": json.dumps(each)} for each in arguments]
    calls = [
        {"index": at, "id": f"call{at or ''}", "type": "function", "function": function}
        for at, function in enumerate(functions)
    ]
    ending = mock.chunk(finish="tool_calls"), mock.chunk(choices=[], usage=mock.USAGE), mock.DONE
    return mock.stream(mock.chunk({"role": "assistant", "tool_calls": calls}), *ending)


def silence():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    return file.getvalue()


_OTHER_TASKS = {
    "embeddings": lambda: web.json_response({"data": [{"index": 0, "embedding": [0.25, 0.5]}]}),
    "audio/transcriptions": lambda: web.json_response({"text": "Nothing was said."}),
    "audio/speech": lambda: web.Response(body=silence(), content_type="audio/wav"),
    "images/generations": lambda: web.json_response(
        {"data": [{"b64_json": base64.b64encode(PNG).decode()}]}
    ),
}


@contextlib.contextmanager
def in_thread(server):
    """Run an async server beside Playwright, whose calls block."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
