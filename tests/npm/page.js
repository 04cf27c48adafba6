// A page around Cloudflare's unmodified hooks. tests/support/browser.py drives it through `window.tab`.
import { useAgentChat } from "@cloudflare/ai-chat/react";
import { useAgent, useAgentToolEvents } from "agents/react";
import { createElement, Suspense, useLayoutEffect, useState } from "react";
import { createRoot } from "react-dom/client";

const options = JSON.parse(new URLSearchParams(location.search).get("options"));
const errors = [];
const frames = [];
const toolCalls = [];
const note = (error) => errors.push(String(error?.message ?? error));
addEventListener("error", (event) => note(event.error));
addEventListener("unhandledrejection", (event) => note(event.reason));

const tab = (window.tab = {
  frames,
  view: () => ({
    connected: Boolean(tab.agent?.identified && tab.agent.readyState === WebSocket.OPEN),
    state: tab.agent?.state ?? null,
    messages: tab.chat?.messages ?? [],
    status: tab.chat?.status ?? null,
    streaming: Boolean(tab.chat?.isStreaming),
    recovering: Boolean(tab.chat?.isRecovering),
    tool_calls: toolCalls,
    errors,
  }),
  // Some of the hook's actions settle only when the reply ends, and a test must act before that.
  begin: (action, ...args) => void tab.chat[action](...args),
});

function onToolCall({ toolCall, addToolOutput }) {
  toolCalls.push(toolCall);
  if (toolCall.toolName in options.tools) {
    addToolOutput({ toolCallId: toolCall.toolCallId, output: options.tools[toolCall.toolName] });
  }
}

function Chat({ agent }) {
  const chat = useAgentChat({ agent, onToolCall, onError: note, ...options.chat });
  useLayoutEffect(() => void Object.assign(tab, { agent, chat }));
  return null;
}

function State({ agent }) {
  useLayoutEffect(() => void Object.assign(tab, { agent }));
  return null;
}

function Page() {
  const [query, setQuery] = useState(options.agent.query);
  tab.setQuery = setQuery;
  const agent = useAgent({
    minReconnectionDelay: 100,
    maxReconnectionDelay: 300,
    onMessage: ({ data }) => frames.push(data),
    onMcpUpdate: (mcp) => Object.assign(tab, { mcp }),
    onStateUpdateError: note,
    onConnectionError: note,
    ...options.agent,
    query,
  });
  const { runsByToolCallId: runs } = useAgentToolEvents({ agent });
  useLayoutEffect(() => void Object.assign(tab, { runs }));
  return createElement(Suspense, null, createElement(options.chat ? Chat : State, { agent }));
}

createRoot(document.body.appendChild(document.createElement("div"))).render(createElement(Page));
