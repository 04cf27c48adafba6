import { isToolUIPart, type UIMessage } from "ai";
import { Problem } from "../ui/basics";
import { Value } from "../ui/Code";
import { Cause } from "./Cause";
import { type Ending, endingOf, isUnfinished } from "./endings";
import { Markdown } from "./Markdown";
import { CallCard, reportIn } from "./SubAgentCard";
import type { Answer } from "./useConversation";
import { failureText } from "./words";

type Props = { message: UIMessage; answer: (answer: Answer) => unknown; retry?: () => void };

export function Message({ message, answer, retry }: Props) {
  const report = reportIn(message);
  if (report) return <p className="muted small">{report}</p>;
  const ending = endingOf(message);
  if (ending.retriedBy && message.parts.every(({ type }) => type === "step-start")) return null;
  const mine = message.role === "user";
  return (
    <article className={mine ? "message mine" : "message"} aria-label={mine ? "You" : "Assistant"}>
      {message.parts.map((part, at) => {
        if (isToolUIPart(part))
          return <CallCard key={at} part={part} siblings={message.parts} answer={answer} />;
        if (part.type === "text") {
          return mine ? (
            <p key={at} className="text">
              {part.text}
            </p>
          ) : (
            <Markdown key={at} text={part.text} />
          );
        }
        if (part.type === "reasoning") {
          return (
            <details key={at} className="muted">
              <summary>Reasoning</summary>
              <Markdown text={part.text} />
            </details>
          );
        }
        if (part.type === "file") {
          const name = part.filename ?? part.mediaType;
          return part.url.startsWith("data:image/") ? (
            <img key={at} src={part.url} alt={name} />
          ) : (
            <code key={at}>{name}</code>
          );
        }
        return "data" in part ? <Value key={at} of={part.data} well /> : null;
      })}
      {isUnfinished(message) && <Unfinished ending={ending} retry={retry} />}
    </article>
  );
}

/** A failure stands out only while something can be done about it. */
function Unfinished({ ending, retry }: { ending: Ending; retry?: () => void }) {
  if (ending.retriedBy) return <p className="muted small">Interrupted, and continued below.</p>;
  const failed = ending.status === "failed";
  const other = ending.status === "stopped" ? "Stopped" : "The assistant gave no answer.";
  const text = failed ? failureText(ending) : other;
  return (
    <>
      {failed && retry ? <Problem error={text} /> : <p className="muted small">{text}</p>}
      <Cause error={ending.error} />
      {retry && (
        <div>
          <button type="button" onClick={retry}>
            Try again
          </button>
        </div>
      )}
    </>
  );
}
