import { useState } from "react";
import type { ChatAgent } from "./exchange";
import { remove, type StoredFile, store } from "./files";

export type Upload = {
  id: number;
  name: string;
  progress: number;
  stopper: AbortController;
  stored?: StoredFile;
  problem?: string;
};

export type Uploads = ReturnType<typeof useUploads>;

let count = 0;

/** Files on their way to an agent. With `replace`, they leave the list once they have arrived. */
export function useUploads(agent: ChatAgent, { replace = false } = {}) {
  const [list, setList] = useState<Upload[]>([]);
  const change = (id: number, changes: Partial<Upload>) =>
    setList((old) => old.map((each) => (each.id === id ? { ...each, ...changes } : each)));
  const drop = (gone: Upload[]) =>
    setList((old) => old.filter(({ id }) => !gone.some((each) => each.id === id)));

  async function start(file: File) {
    const upload = { id: ++count, name: file.name, progress: 0, stopper: new AbortController() };
    setList((old) => [...old, upload]);
    try {
      const stored = await store(agent, file, {
        replace,
        signal: upload.stopper.signal,
        onProgress: (progress) => change(upload.id, { progress }),
      });
      if (replace) drop([upload]);
      else change(upload.id, { stored, name: stored.path });
    } catch (error) {
      change(upload.id, { problem: (error as Error).message });
    }
  }

  async function cancel(upload: Upload) {
    upload.stopper.abort();
    try {
      if (upload.stored) await remove(upload.stored);
      drop([upload]);
    } catch (error) {
      change(upload.id, { problem: (error as Error).message });
    }
  }

  return {
    list,
    arrived: list.filter(({ stored }) => stored),
    busy: list.some(({ stored, problem }) => !stored && !problem),
    add: (files: Iterable<File>) => void Promise.all([...files].map(start)),
    cancel,
    drop,
    putBack: (uploads: Upload[]) => setList((old) => [...uploads, ...old]),
  };
}
