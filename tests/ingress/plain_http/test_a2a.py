"""`/_a2a`, through A2A's own clients for Python and JavaScript."""

import asyncio
import uuid

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from actors import User
from actors.testing import Call, Pause
from tests.ingress.plain_http.desk.app import Desk
from tests.ingress.plain_http.kit import ASK_OVER_A2A, DESK, script, streamed_text


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
async def client(roost, request):
    async with httpx.AsyncClient(headers={"authorization": "Bearer ada"}) as http:
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=[request.param])
        yield await create_client(f"{roost.url}{DESK}/_a2a", config)


def message(part, **fields):
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [part], **fields}


async def send(client, message):
    request = ParseDict({"message": message}, types.SendMessageRequest())
    return [MessageToDict(event) async for event in client.send_message(request)]


def status(events):
    return events[-1]["statusUpdate"]["status"]


async def test_a_task_asks_for_input_and_approval_and_is_kept(roost, client):
    script(roost, ["Well.", Call("timezone")], [Call("refund", {"amount": 5})], "Done.")
    first = await send(client, hi := message({"text": "Hi"}))
    id = first[0]["task"]["id"]
    assert status(first)["state"] == "TASK_STATE_INPUT_REQUIRED"
    second = await send(client, message({"text": "UTC"}, taskId=id))
    call = status(second)["message"]["parts"][-1]["data"]
    assert (call["toolName"], call["needsApproval"]) == ("refund", True)
    with pytest.raises(errors.InvalidParamsError):
        await send(client, message({"text": "Yes"}, taskId=id))
    decision = {"toolCallId": call["toolCallId"], "approved": True}
    third = await send(client, message({"data": decision}, taskId=id))
    assert status(third)["state"] == "TASK_STATE_COMPLETED"
    assert streamed_text(first + second + third) == "Well.\n\nDone."
    await roost.sleep(Desk, "a")
    assert streamed_text(await send(client, hi)) == "Well.\n\nDone."
    [task] = (await client.list_tasks(types.ListTasksRequest(include_artifacts=True))).tasks
    assert task == await client.get_task(types.GetTaskRequest(id=id))
    assert task.artifacts[0].parts[0].text == "Well.\n\nDone."
    assert await Desk.named("a").refunded() == 5
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=id))
    with pytest.raises(errors.TaskNotFoundError):
        await client.get_task(types.GetTaskRequest(id=hi["messageId"]))
    with pytest.raises(errors.InvalidParamsError, match="one conversation"):
        await send(client, message({"text": "Hi"}, contextId="other"))
    assert streamed_text(await send(client, hi | {"parts": [{"text": "who"}]})) == "ada"
    assert len(await Desk.named("a").stored()) == 4
    assert task.history[0].message_id == hi["messageId"]


async def test_a_task_is_followed_through_a_crash_and_cancelled(roost, client):
    script(roost, ["Lost", lost := Pause()], ["Kept", kept := Pause()])
    sending = asyncio.create_task(send(client, message({"text": "Hi"})))
    await lost.reached()
    await roost.crash(Desk, "a")
    await kept.reached()
    [task] = (await client.list_tasks(types.ListTasksRequest())).tasks
    joined = []
    async for event in client.subscribe(types.SubscribeToTaskRequest(id=task.id)):
        joined.append(MessageToDict(event))
        if len(joined) == 2:
            ended = await client.cancel_task(types.CancelTaskRequest(id=task.id))
    assert ended.status.state == types.TaskState.TASK_STATE_CANCELED
    for events in (joined, await sending):
        assert (streamed_text(events), status(events)["state"]) == ("Kept", "TASK_STATE_CANCELED")


async def test_the_javascript_client_and_a_read_only_caller(roost, node):
    events = await node.run(ASK_OVER_A2A, roost.url + DESK, "who")
    assert (streamed_text(events), status(events)["state"]) == ("ada", "TASK_STATE_COMPLETED")

    def call(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        watcher = roost.http_as(User("watcher"))
        return watcher.post(f"{DESK}/_a2a", json=body, headers={"a2a-version": "1.0"})

    id = events[0]["task"]["id"]
    assert (await call("GetTask", id=id)).json()["result"]["id"] == id
    assert (await call("CancelTask", id=id)).status_code == 403
    for method in ("SendMessage", "SendStreamingMessage"):
        assert (await call(method, message=message({"text": "who"}))).status_code == 403
    assert len(await Desk.named("a").stored()) == 2


async def test_data_keeps_its_integers_and_is_the_same_message_each_time(roost, client):
    """Protobuf has only floats, and gives an object's keys in an order of its own."""
    script(roost, [Call("timezone")], "Done.")
    data = {key: [{"z": 7, "y": 0.5}] for key in "edcba"}
    call = status(first := await send(client, message({"data": data})))["message"]["parts"][-1]
    result = {"toolCallId": call["data"]["toolCallId"], "output": {"offset": 2}}
    await send(client, message({"data": result}, taskId=first[0]["task"]["id"]))
    *_, asked, _, told = roost.model.requests[-1].messages
    assert asked["content"] == "{" + ",".join(f'"{k}":[{{"y":0.5,"z":7}}]' for k in "abcde") + "}"
    assert told["content"] == '{"offset":2}'
