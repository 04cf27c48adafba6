import type { AgentToolRunState } from "agents/agent-tools";
import { useAgentToolEvents } from "agents/react";
import { type DynamicToolUIPart, isToolUIPart, type ToolUIPart, type UIMessage } from "ai";
import { Bot, ChevronRight } from "lucide-react";
import { createContext, type ReactNode, useContext, useEffect } from "react";
import { Action } from "../ui/actions";
import { Status } from "../ui/basics";
import { asText } from "../ui/format";
import { requireConnection } from "../ui/offline";
import type { ChatAgent } from "./exchange";
import { FilePart } from "./FilePart";
import { Markdown } from "./Markdown";
import { Sources } from "./Sources";
import { ToolCard } from "./ToolCard";
import type { Answer } from "./useConversation";
import "./sub-agents.css";

type Part = UIMessage["parts"][number];
type ToolPart = ToolUIPart | DynamicToolUIPart;
type Run = AgentToolRunState<Part>;
type Props = {
  part: ToolPart;
  /** All the parts of its message. */
  siblings: Part[];
  answer: (answer: Answer) => unknown;
};

const STATUSES: Record<string, string> = { completed: "done", error: "failed", aborted: "stopped" };

const Runs = createContext({
  byCall: {} as Record<string, Run[]>,
  stop: (_runId: string) => {},
});

/** Follows the chat's sub-agents for the cards below it. */
export function SubAgents({ agent, children }: { agent: ChatAgent; children: ReactNode }) {
  const { runsByToolCallId: byCall } = useAgentToolEvents<Part>({ agent });
  useEffect(() => {
    // They were sent when the socket opened, which may have been before anything listened.
    if (agent.readyState === WebSocket.OPEN) agent.send('{"type":"roost_replay_sub_agents"}');
  }, [agent]);
  function stop(runId: string) {
    requireConnection(agent);
    agent.send(JSON.stringify({ type: "roost_stop_sub_agent", runId }));
  }
  return <Runs value={{ byCall, stop }}>{children}</Runs>;
}

const outerCallOf = (part: ToolPart) => String(part.toolMetadata?.parentToolCallId ?? "");

/** A call of a tool. One that asked a sub-agent shows its work, and the calls that came up from it. */
export function CallCard(props: Props) {
  const { byCall } = useContext(Runs);
  const run = byCall[props.part.toolCallId]?.[0];
  if (run) return <SubAgentCard run={run} {...props} />;
  return byCall[outerCallOf(props.part)] ? null : <ToolCard {...props} />;
}

function SubAgentCard({ run, part, siblings, answer }: Props & { run: Run }) {
  const { stop } = useContext(Runs);
  const name = String(run.display?.name ?? run.agentType);
  // The chat's own copies of these know who decided, and have the whole of their input.
  const cameUp = siblings.filter(isToolUIPart).filter((c) => outerCallOf(c) === part.toolCallId);
  const asking = cameUp.filter(({ state }) => state === "approval-requested");
  const working = run.status === "running";
  return (
    <section className={`card tool sub-agent ${asking.length ? "asks" : ""}`} aria-label={name}>
      <details open={working}>
        <summary>
          <Bot className="muted" />
          <strong>{name}</strong>
          <span className="grow clip muted">{asText(run.inputPreview)}</span>
          <Status of={asking.length ? "needs approval" : (STATUSES[run.status] ?? "running")} />
          <ChevronRight className="muted chevron" />
        </summary>
        <div className="stack tight">
          {workOf(run).map((each, at) => {
            if (each.type === "text") return <Markdown key={at} text={each.text} />;
            if (each.type === "file") return <FilePart key={at} part={each} />;
            if (!isToolUIPart(each)) return null;
            const call = cameUp.find(({ toolCallId }) => toolCallId === each.toolCallId) ?? each;
            const asks = call.state === "approval-requested";
            return asks ? null : <ToolCard key={at} part={call} answer={answer} />;
          })}
          {run.parts.length === 0 && run.summary && <Markdown text={run.summary} />}
          <Sources parts={run.parts} />
          {run.status === "error" && <p className="notice bad text">{run.error}</p>}
          {working && (
            <div>
              <Action className="quiet" run={() => stop(run.runId)}>
                Stop {name}
              </Action>
            </div>
          )}
        </div>
      </details>
      {asking.map((call) => (
        <ToolCard key={call.toolCallId} part={call} answer={answer} />
      ))}
    </section>
  );
}

/** Without the text that the sub-agent wrote again, differently, after a crash. */
function workOf({ parts }: Run) {
  const retracted = parts.flatMap((part) =>
    part.type === "data-roost-retracted" ? (part.data as unknown[]) : [],
  );
  return parts.filter(
    (part) => part.type !== "text" || !retracted.includes(part.providerMetadata?.roost?.id),
  );
}

/** What to show for a message that brings a report from the background, and that no user wrote. */
export function reportIn({ metadata }: UIMessage) {
  const about = (metadata as { subAgent?: { name: string; status: string } } | undefined)?.subAgent;
  return about && `${about.name} has ${about.status === "completed" ? "finished" : "failed"}.`;
}
