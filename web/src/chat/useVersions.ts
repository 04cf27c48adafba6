import { useEffect } from "react";
import { useFrames } from "../ui/useFrames";
import type { ChatAgent } from "./exchange";

/** For each shown message that has other versions, the ids of them all, oldest first. */
export type Versions = Record<string, string[]>;

const apply = (_: unknown, frame: { versions: Versions }) => frame.versions;

/** Call it beside `useAgent`. */
export function useVersions(agent: ChatAgent) {
  const [versions = {}, setVersions] = useFrames(agent, "roost_versions", apply);
  useEffect(() => {
    // A new connection gets no frame if there are no versions.
    const forget = () => setVersions(undefined);
    agent.addEventListener("open", forget);
    return () => agent.removeEventListener("open", forget);
  }, [agent, setVersions]);
  return versions;
}
