// Evaluates each line of standard input, a JSON string of JavaScript, and answers with a line of JSON.
import { createInterface } from "node:readline";
import * as a2a from "@a2a-js/sdk";
import * as a2aClient from "@a2a-js/sdk/client";
import { HttpAgent } from "@ag-ui/client";
import { Chat } from "@ai-sdk/react";
import * as ai from "ai";
import { AgentClient, agentFetch } from "agents/client";

const clients = [];

async function connect(options) {
  const client = new AgentClient({ minReconnectionDelay: 100, ...options });
  client.frames = [];
  client.addEventListener("message", ({ data }) => client.frames.push(data));
  await client.ready;
  return clients.push(client) - 1;
}

Object.assign(globalThis, { AgentClient, agentFetch, clients, connect });
Object.assign(globalThis, { a2a, a2aClient, ai, Chat, HttpAgent });

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify({ value: await globalThis.eval(JSON.parse(line)) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error?.message ?? error) }));
  }
}
process.exit();
