import { EventSourceParserStream } from "eventsource-parser/stream";
import { parseJson } from "../ui/http";

/** Each JSON value of an answer, whether that is one value or a stream of server-sent events. */
export async function* valuesIn<T>(
  response: Response,
  passed?: (eventId: string) => void,
): AsyncGenerator<T> {
  if (!response.body || !response.headers.get("content-type")?.includes("text/event-stream")) {
    const text = await response.text();
    if (text) yield parseJson(text) as T;
    return;
  }
  const events = response.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream())
    .getReader();
  try {
    for (let next = await events.read(); !next.done; next = await events.read()) {
      if (next.value.id) passed?.(next.value.id);
      if (next.value.data && next.value.data !== "[DONE]") yield parseJson(next.value.data) as T;
    }
  } finally {
    events.cancel().catch(() => {});
  }
}
