import type { UIMessage } from "ai";
import type { ReactNode } from "react";
import { Problem } from "../ui/basics";
import { Cause } from "./Cause";
import { type Ending, endingOf, isUnfinished } from "./endings";
import { Part } from "./Part";
import { Sources } from "./Sources";
import { reportIn } from "./SubAgentCard";
import type { Answer } from "./useConversation";
import { failureText } from "./words";

type Props = {
  message: UIMessage;
  answer: (answer: Answer) => unknown;
  retry?: () => void;
  /** Shown below it. */
  actions?: ReactNode;
  /** A search led here, so it is marked and scrolled to. */
  found?: boolean;
};

const reveal = (element: HTMLElement | null) => element?.scrollIntoView({ block: "center" });

export function Message({ message, answer, retry, actions, found }: Props) {
  const report = reportIn(message);
  if (report) return <p className="muted small">{report}</p>;
  const ending = endingOf(message);
  if (ending.retriedBy && message.parts.every(({ type }) => type === "step-start")) return null;
  const mine = message.role === "user";
  return (
    <>
      <article
        ref={found ? reveal : null}
        data-found={found || undefined}
        className={mine ? "message mine" : "message"}
        aria-label={mine ? "You" : "Assistant"}
      >
        {message.parts.map((part, at) => (
          <Part key={at} part={part} siblings={message.parts} mine={mine} answer={answer} />
        ))}
        <Sources parts={message.parts} />
        {isUnfinished(message) && <Unfinished ending={ending} retry={retry} />}
      </article>
      {actions}
    </>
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
