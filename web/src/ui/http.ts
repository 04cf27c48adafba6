import useSWR, { mutate } from "swr";
import { checkSession, expectedUser } from "./session";

const LIVE_MILLISECONDS = 2000;

/** The server answered, and said no. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export async function send(url: string, init: RequestInit = {}): Promise<Response> {
  const response = await fetch(url, { ...init, headers: withUser(init.headers) }).catch(
    (error: Error) => {
      const doubt = init.method ? " If the request reached it, it may have been carried out." : "";
      throw error.name === "AbortError" ? error : new Error(`The server is not answering.${doubt}`);
    },
  );
  return checked(response);
}

type UploadOptions = {
  headers?: HeadersInit;
  signal: AbortSignal;
  onProgress: (share: number) => void;
};

/** `fetch` does not tell how much of a body it has sent. */
export async function upload<T>(url: string, file: Blob, options: UploadOptions): Promise<T> {
  const request = new XMLHttpRequest();
  request.open("PUT", url);
  for (const [name, value] of withUser(options.headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = ({ loaded, total }) => options.onProgress(total ? loaded / total : 1);
  options.signal.throwIfAborted();
  options.signal.addEventListener("abort", () => request.abort());
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(file);
  });
  if (!request.status) throw new Error("The upload was cut off. Try again.");
  return (await checked(new Response(request.responseText, { status: request.status }))).json();
}

function withUser(given?: HeadersInit) {
  const [headers, user] = [new Headers(given), expectedUser()];
  if (user) headers.set("x-roost-expected-user", encodeURIComponent(user));
  return headers;
}

async function checked(response: Response) {
  if (response.status === 401) await checkSession();
  if (!response.ok) throw new Refusal(await complaintOf(response), response.status);
  return response;
}

export const withJson = (body: unknown, method = "POST") => ({
  method,
  headers: { "content-type": "application/json" },
  body: JSON.stringify(body),
});

export async function read<T>(url: string): Promise<T> {
  return parseJson(await (await send(url)).text()) as T;
}

/** Change something, and have all that the page shows read again. */
export async function change<T>(url: string, body?: unknown, method = "POST"): Promise<T> {
  const text = await (await send(url, withJson(body, method))).text();
  void mutate(() => true);
  return (text ? parseJson(text) : undefined) as T;
}

/** What a URL gives, read again every two seconds while the tab is shown. */
export function useLive<T>(
  url: string | null,
  { keepPreviousData = false, milliseconds = LIVE_MILLISECONDS } = {},
) {
  return useSWR<T, Error>(url, read, {
    keepPreviousData,
    // A laptop with no network still reaches its own server.
    isOnline: () => true,
    refreshInterval: milliseconds,
    dedupingInterval: LIVE_MILLISECONDS / 4,
    onErrorRetry: (_error, _key, _settings, retry) => setTimeout(retry, LIVE_MILLISECONDS),
  });
}

const { rawJSON } = JSON as { rawJSON?: (source: string) => unknown };

/** An integer too large for a number keeps its digits, and `JSON.stringify` gives them back. */
export function parseJson(text: string): unknown {
  return JSON.parse(text, (_key, value, context?: { source?: string }) => {
    const source = typeof value === "number" && !Number.isSafeInteger(value) && context?.source;
    return source && rawJSON && /^-?\d+$/.test(source) ? rawJSON(source) : value;
  });
}

async function complaintOf(response: Response): Promise<string> {
  const body = await response.json().catch(() => ({}));
  const complaint = body?.error?.message ?? body?.error ?? body?.detail;
  if (Array.isArray(complaint)) {
    return complaint.map((each) => `${each.loc.at(-1)}: ${each.msg}`).join("; ");
  }
  return typeof complaint === "string" ? complaint : `The server answered ${response.status}.`;
}
