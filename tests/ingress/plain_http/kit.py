import json

from actors.protocol.ui_messages import fold, text_of
from inference.sse import EventParser
from tests.ingress.plain_http.desk.app import Desk
from tests.support.waiting import eventually

DESK = "/agents/desk/a"


def script(roost, *answers):
    for answer in answers:
        roost.model.will(*(answer if isinstance(answer, list) else [answer]))


def events_in(response):
    return [
        json.loads(data) for _, data in EventParser().feed(response.content) if data != b"[DONE]"
    ]


def text_in(response):
    assert response.status_code == 200, response.text
    return text_of(fold(events_in(response)))


def content(message):
    """What a reader sees of a message."""
    keys = ("type", "text", "state", "input", "output")
    parts = (part for part in message["parts"] if part["type"] != "step-start")
    return [{key: part[key] for key in keys if key in part} for part in parts]


async def until_status(status):
    await eventually(
        Desk.named("a").stored,
        lambda stored: stored and stored[-1].get("metadata", {}).get("status") == status,
    )


NEW_CHAT = """async (url) => {
    const headers = { authorization: "Bearer ada" };
    const counted = (...args) => (requests++, fetch(...args));
    globalThis.requests = 0;
    globalThis.chat = new Chat({
        messages: await (await fetch(`${url}/get-messages`, { headers })).json(),
        transport: new ai.DefaultChatTransport({ api: `${url}/_chat`, headers, fetch: counted }),
        sendAutomaticallyWhen: (state) =>
            ai.lastAssistantMessageIsCompleteWithToolCalls(state) ||
            ai.lastAssistantMessageIsCompleteWithApprovalResponses(state),
        onToolCall({ toolCall: { toolName: tool, toolCallId } }) {
            if (tool === "timezone") chat.addToolOutput({ tool, toolCallId, output: "UTC" });
        },
    });
}"""

NEW_AG_UI_AGENT = """(url) => {
    const headers = { authorization: "Bearer ada" };
    globalThis.agent = new HttpAgent({ url: `${url}/_agui`, headers });
    globalThis.run = async (message, options) => {
        let last;
        if (message) agent.addMessage({ id: crypto.randomUUID(), ...message });
        await agent.runAgent(options, { onEvent: ({ event }) => void (last = event) });
        return { last, messages: agent.messages };
    };
}"""

ASK_OVER_A2A = """async (url, text) => {
    const { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } = a2aClient;
    const fetchImpl = (url, init) => {
        const headers = new Headers(init?.headers);
        headers.set("authorization", "Bearer ada");
        return fetch(url, { ...init, headers });
    };
    const client = await new ClientFactory({
        transports: [new JsonRpcTransportFactory({ fetchImpl })],
        cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
    }).createFromUrl(`${url}/_a2a/`);
    const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }] };
    const events = [];
    const request = a2a.SendMessageRequest.fromJSON({ message });
    for await (const event of client.sendMessageStream(request))
        events.push(a2a.StreamResponse.toJSON(event));
    return events;
}"""


def streamed_text(a2a_events):
    text = ""
    for update in filter(None, (event.get("artifactUpdate") for event in a2a_events)):
        text = (text if update.get("append") else "") + update["artifact"]["parts"][0]["text"]
    return text
