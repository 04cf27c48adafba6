"""A scripted model on a port, for the gateway of a real server."""

import contextlib

import httpx2
from aiohttp import web

from actors.testing import ScriptedModel


def environment_for(port):
    model = {"ENGINE": "openai", "MODEL": "scripted", "BASE_URL": f"http://127.0.0.1:{port}/v1"}
    return {f"ROOST_MODELS__DEFAULT__{key}": value for key, value in model.items()}


@contextlib.asynccontextmanager
async def served_model(port):
    model = ScriptedModel()

    async def handle(request):
        sent = httpx2.Request("POST", str(request.url), content=await request.read())
        answer = await model.answer(sent)
        kind = answer.headers.get("Content-Type", "application/octet-stream")
        headers = {"Content-Type": kind, "Connection": "close"}
        response = web.StreamResponse(status=answer.status_code, headers=headers)
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            async with contextlib.aclosing(answer):
                async for data in answer.aiter_bytes():
                    await response.write(data)
        return response

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield model
    finally:
        await runner.cleanup()
