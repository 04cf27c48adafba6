import { type DynamicToolUIPart, getToolName, type ToolUIPart } from "ai";
import { ChevronRight, Wrench } from "lucide-react";
import { Fragment } from "react";
import { Decide } from "../ui/actions";
import { Status } from "../ui/basics";
import { Value } from "../ui/Code";
import { asText } from "../ui/format";
import { useSession } from "../ui/session";
import type { Answer } from "./useConversation";
import { inWords } from "./words";

type Props = { part: ToolUIPart | DynamicToolUIPart; answer: (answer: Answer) => unknown };

/** What Roost adds to a part's approval. */
type Approval = { descriptor?: { by?: string }; by?: string; at?: string; reason?: string };

const STATUSES: Record<string, string> = {
  "approval-requested": "needs approval",
  "output-available": "done",
  "output-error": "failed",
  "output-denied": "denied",
};

export function ToolCard({ part, answer }: Props) {
  const approval = part.approval as Approval | undefined;
  const asks = part.state === "approval-requested";
  // A request that a later message or a stop has ended has no time of decision.
  const lapsed = part.state === "output-denied" && !approval?.at;
  const inputs = Object.entries(part.input ?? {}).map(([name, value]) => [name, asText(value)]);
  const summary = inputs.map(([, value]) => value).join(", ");
  return (
    <div className={`card tool ${asks ? "asks" : ""}`}>
      <details open={asks && inputs.length > 0}>
        <summary>
          <Wrench className="muted" />
          <strong>{inWords(getToolName(part))}</strong>
          <span className="grow clip muted">{summary.slice(0, 200)}</span>
          <Status of={lapsed ? "not answered" : (STATUSES[part.state] ?? "running")} />
          <ChevronRight className="muted chevron" />
        </summary>
        <div className="stack tight">
          {inputs.length > 0 && (
            <dl className="facts">
              {inputs.map(([name = "", value]) => (
                <Fragment key={name}>
                  <dt>{inWords(name)}</dt>
                  <dd className="text">{value}</dd>
                </Fragment>
              ))}
            </dl>
          )}
          {part.state === "output-available" && <Value of={part.output} well />}
          {part.state === "output-error" && <p className="notice bad text">{part.errorText}</p>}
          {approval?.by && (
            <p className="muted">
              Decided by {approval.by}. {approval.reason}
            </p>
          )}
        </div>
      </details>
      {asks && approval && (
        <Asking
          role={/^role:(.*)/.exec(approval.descriptor?.by ?? "")?.[1]}
          decide={(approved) => answer({ toolCallId: part.toolCallId, approved })}
        />
      )}
    </div>
  );
}

function Asking({ role, decide }: { role?: string; decide: (approved: boolean) => unknown }) {
  const user = useSession().now?.user;
  const mayDecide = !role || user?.admin || user?.roles.includes(role);
  const question = (
    <span className="grow muted">
      {role ? `This waits for approval by another ${role}.` : "May the assistant do this?"}
    </span>
  );
  return (
    <footer>
      {mayDecide ? (
        <Decide decide={decide}>{question}</Decide>
      ) : (
        <span className="muted">This waits for approval by a {role}.</span>
      )}
    </footer>
  );
}
