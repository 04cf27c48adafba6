import { useAgent } from "agents/react";
import { SquareTerminal, Zap } from "lucide-react";
import { useEffect, useState } from "react";
import { useHashLocation } from "wouter/use-hash-location";
import { useAction } from "../ui/actions";
import { inApp } from "../ui/base";
import { Card, Problem, Status } from "../ui/basics";
import { Code } from "../ui/Code";
import { useConnection } from "../ui/connection";
import { Frames, useFrames } from "../ui/Frames";
import { duration } from "../ui/format";
import { useLive } from "../ui/http";
import { Offline, requireConnection } from "../ui/offline";
import { Heading, Shell } from "../ui/Shell";
import type { Call } from "./demos";
import { IDEAS, type Idea } from "./ideas";
import "./playground.css";

export function App() {
  const [path] = useHashLocation();
  const idea = IDEAS.find(({ kind }) => `/${kind}` === path) ?? (IDEAS[0] as Idea);
  const sections = IDEAS.map((each) => ({
    ...each,
    href: `#/${each.kind}`,
    current: each === idea,
  }));
  const toConsole = {
    title: "Console",
    icon: SquareTerminal,
    href: inApp("/_roost/"),
    current: false,
  };
  return (
    <Shell name="Roost" note="playground" sections={[...sections, toConsole]}>
      <Page key={idea.kind} {...idea} />
    </Shell>
  );
}

function Page({ kind, title, about, Demo }: Idea) {
  const [frames, note] = useFrames();
  const { options, status, refusal } = useConnection(kind, "demo");
  const agent = useAgent(options);
  const source = useLive<Record<string, string>>(inApp("/api/sources")).data?.[kind];
  const killing = useAction<string>();
  // The demo stays while the socket reconnects, and so does what was typed into it.
  const [isShown, setShown] = useState(false);
  if (agent.identified && !isShown) setShown(true);
  const call: Call = async (method, args, options) => {
    requireConnection(agent);
    return agent.call(method, args, options);
  };

  // The hook has no event for what it sends, and keeps the protocol's own frames to itself.
  useEffect(() => {
    const send = agent.send;
    const receive = ({ data }: MessageEvent) => note(false, String(data));
    agent.send = (data) => {
      note(true, String(data));
      return send.call(agent, data);
    };
    agent.addEventListener("message", receive);
    return () => {
      agent.send = send;
      agent.removeEventListener("message", receive);
    };
  }, [agent, note]);

  return (
    <>
      <Heading title={title} about={about}>
        <button
          type="button"
          className="danger"
          aria-disabled={killing.busy}
          onClick={() => killing.busy || killing.run(() => kill(call))}
        >
          <Zap /> Kill the agent
        </button>
      </Heading>
      {isShown && !refusal && <Offline socket={agent} />}
      <Problem error={refusal ?? killing.error} />
      <p role="status" className={killing.result ? "notice good" : "unseen"}>
        {killing.result}
      </p>
      <div className="grid beside-source">
        <div className="stack">
          <Card title="Try it" actions={<Status of={status} />}>
            {isShown && <Demo socket={agent} state={agent.state} call={call} />}
          </Card>
          <Frames title="Frames" frames={frames} />
        </div>
        <Card title={<code>{kind}.py</code>} flush>
          <Code text={source?.trimEnd() ?? ""} language="python" className="source" />
        </Card>
      </div>
    </>
  );
}

async function kill(call: Call) {
  const dead = await call<number>("kill");
  const started = performance.now();
  let alive = dead;
  while (alive === dead) {
    await new Promise((resolve) => setTimeout(resolve, 80));
    alive = await call<number>("process_id");
  }
  const took = duration((performance.now() - started) / 1000);
  return `Process ${dead} got SIGKILL. Process ${alive} answered ${took} later, on the same socket.`;
}
