import { useEffect } from "react";
import { useFrames } from "../ui/useFrames";
import type { ChatAgent } from "./exchange";
import type { Document } from "./files";

type Frame = { reset: boolean; documents: Document[]; deleted: string[] };

const PAGE_SIZE = 200;

function apply(old: Document[] = [], { reset, documents, deleted }: Frame) {
  const replaced = new Set([...deleted, ...documents.map(({ path }) => path)]);
  const kept = reset ? [] : old.filter(({ path }) => !replaced.has(path));
  return [...kept, ...documents].sort((a, b) => a.path.localeCompare(b.path));
}

/** The live list of the files of an agent that has `Knowledge()`. Call it beside `useAgent`. */
export function useDocuments(agent: ChatAgent) {
  const [documents = [], setDocuments] = useFrames(agent, "roost_documents", apply);
  const [firstPage] = useFrames(agent, "roost_documents", newestGreeting);
  useEffect(() => {
    async function readOn(page: Document[]) {
      if (page.length < PAGE_SIZE) return;
      const more = (await agent.call("list_documents", [page.at(-1)?.path])) as Document[];
      setDocuments((old) => apply(old, { reset: false, documents: more, deleted: [] }));
      await readOn(more);
    }
    readOn(firstPage ?? []).catch(() => {}); // The next connection begins again.
  }, [agent, firstPage, setDocuments]);
  return documents;
}

const newestGreeting = (old: Document[] = [], { reset, documents }: Frame) =>
  reset ? documents : old;
