// An agent's files, as `ClientFiles` and `Knowledge` serve them.
import { Refusal, send, upload } from "../ui/http";
import type { ChatAgent } from "./exchange";

export type StoredFile = { path: string; url: string; media_type: string };

/** A file as `Knowledge` lists it. */
export type Document = StoredFile & {
  size: number;
  status: "waiting" | "reading" | "embedding" | "ready" | "failed" | "skipped";
  progress: number;
  problem: string;
};

const EXISTS = 412;

/** Only such an address is loaded unasked. Any other could carry data to another host. */
export const isOwnFile = (url: string) =>
  /^(\/[\w.~-]+)*\/agents\/.*\/_files\//.test(url) && new URL(url, location.href).pathname === url;

/** Unlike `decodeURIComponent`, this does not throw at a stray percent sign. */
export const decoded = (text: string) =>
  new URLSearchParams(`=${text.replace(/[+&]/g, encodeURIComponent)}`).get("") as string;

export const nameOf = (url: string) => decoded(url.slice(url.lastIndexOf("/") + 1));

type Options = { replace: boolean; signal: AbortSignal; onProgress: (share: number) => void };

/** Unless it may `replace` a file of the same name, it takes a name such as "plan (2).pdf". */
export async function store(agent: ChatAgent, file: File, { replace, ...options }: Options) {
  const headers: Record<string, string> = replace ? {} : { "if-none-match": "*" };
  const folder = `${new URL(agent.getHttpUrl() || location.href).pathname}/_files/`;
  for (let copy = 1; ; copy++) {
    const name = copy > 1 ? file.name.replace(/(\.[^.]*)?$/, ` (${copy})$1`) : file.name;
    const url = folder + encodeURIComponent(name);
    try {
      // A browser reads a refusal only after it has sent the whole file, so ask first.
      await send(`${url}?size=${file.size}`, { method: "POST", headers, signal: options.signal });
      return await upload<StoredFile>(url, file, { headers, ...options });
    } catch (error) {
      if (!(error instanceof Refusal && error.status === EXISTS)) throw error;
    }
  }
}

export async function remove({ url }: StoredFile) {
  await send(url, { method: "DELETE" }).catch((error) => {
    if (error.status !== 404) throw error;
  });
}
