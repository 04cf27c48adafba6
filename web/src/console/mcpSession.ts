// A client of MCP over Streamable HTTP that hides nothing: the tester shows each message.
import { Refusal, send, withJson } from "../ui/http";
import { valuesIn } from "./events";
import type { Schema } from "./SchemaForm";

type Message = {
  id?: number | string;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: { code?: number; message: string };
};
export type Question = { message: string; requestedSchema: Schema };

const VERSION = "2025-11-25";
const RETRY_MILLISECONDS = 1000;
const MOST_RETRIES = 120;

const isRefused = (error: unknown) => error instanceof Refusal && error.status < 500;

/** Does the work again while the server is away, as during a restart. */
async function patiently<T>(work: () => Promise<T>): Promise<T> {
  for (let retries = 0; ; retries++) {
    try {
      return await work();
    } catch (error) {
      if (isRefused(error) || retries === MOST_RETRIES) throw error;
      await new Promise((done) => setTimeout(done, RETRY_MILLISECONDS));
    }
  }
}

export class McpSession {
  private headers: Record<string, string> = { accept: "application/json, text/event-stream" };
  private lastId = 0;

  constructor(
    private path: string,
    private note: (sent: boolean, message: string) => void,
    private elicit: (question: Question) => Promise<object>,
  ) {}

  /** Gives what the server can do. */
  async open() {
    delete this.headers["mcp-session-id"];
    const clientInfo = { name: "roost-console", version: "1" };
    const hello = {
      protocolVersion: VERSION,
      capabilities: { elicitation: { form: {} } },
      clientInfo,
    };
    const server = await this.request<{
      protocolVersion: string;
      capabilities: Record<string, object>;
    }>("initialize", hello);
    this.headers["mcp-protocol-version"] = server.protocolVersion;
    await this.post({ method: "notifications/initialized" });
    return server.capabilities;
  }

  close() {
    if (!this.headers["mcp-session-id"]) return;
    fetch(this.path, { method: "DELETE", headers: this.headers, keepalive: true }).catch(() => {});
  }

  async list<T>(method: string, key: string): Promise<T[]> {
    const items: T[] = [];
    let cursor: unknown;
    do {
      const page = await this.request<Record<string, unknown>>(method, { cursor });
      items.push(...(page[key] as T[]));
      cursor = page.nextCursor;
    } while (cursor);
    return items;
  }

  async request<T>(method: string, params: object): Promise<T> {
    const id = ++this.lastId;
    let response = await this.start({ id, method, params });
    let lastEvent: string | undefined;
    // A stream that breaks is resumed after its last event, so the call does not run again.
    for (let retries = 0; retries < MOST_RETRIES; retries++) {
      const messages = valuesIn<Message>(response, (event) => (lastEvent = event));
      const next = async () => (await messages.next().catch(() => undefined))?.value;
      for (let message = await next(); message; message = await next()) {
        this.note(false, JSON.stringify(message));
        if (message.method && message.id !== undefined) await this.answer(message);
        else if (message.error) throw new Error(message.error.message);
        else if (message.id === id) return message.result as T;
      }
      if (!lastEvent) break;
      const headers = { ...this.headers, "last-event-id": lastEvent };
      await new Promise((done) => setTimeout(done, retries && RETRY_MILLISECONDS));
      response = await patiently(() => send(this.path, { headers }));
    }
    throw new Error("The server ended its answer early. The call may have been carried out.");
  }

  /** A request to a session that has ended was not run, so it is sent again in a new one. */
  private async start(message: Message) {
    try {
      return await this.post(message);
    } catch (error) {
      const isLost = error instanceof Refusal && error.status === 404;
      if (!isLost || message.method === "initialize") throw error;
      await this.open();
      return this.post(message);
    }
  }

  private async answer({ id, method, params }: Message) {
    if (method === "ping") return this.post({ id, result: {} });
    if (method === "elicitation/create") {
      const result = await this.elicit(params as Question);
      return patiently(() => this.post({ id, result }));
    }
    return this.post({ id, error: { code: -32601, message: "The tester does not offer this." } });
  }

  private async post(message: Message) {
    const request = withJson({ jsonrpc: "2.0", ...message });
    this.note(true, request.body);
    const response = await send(this.path, {
      ...request,
      headers: { ...request.headers, ...this.headers },
    });
    const session = response.headers.get("mcp-session-id");
    if (session) this.headers["mcp-session-id"] = session;
    return response;
  }
}
