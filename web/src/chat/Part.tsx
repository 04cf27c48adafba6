import { isToolUIPart, type UIMessage } from "ai";
import { Value } from "../ui/Code";
import { FilePart } from "./FilePart";
import { Markdown } from "./Markdown";
import { CallCard } from "./SubAgentCard";
import type { Answer } from "./useConversation";

type Props = {
  part: UIMessage["parts"][number];
  siblings: UIMessage["parts"];
  mine: boolean;
  answer: (answer: Answer) => unknown;
};

/** One part of a message. A card for a tool or a kind of data of your own goes here. */
export function Part({ part, siblings, mine, answer }: Props) {
  if (isToolUIPart(part)) return <CallCard part={part} siblings={siblings} answer={answer} />;
  if (part.type === "text")
    return mine ? <p className="text">{part.text}</p> : <Markdown text={part.text} />;
  if (part.type === "reasoning") {
    return (
      <details className="muted">
        <summary>Reasoning</summary>
        <Markdown text={part.text} />
      </details>
    );
  }
  if (part.type === "file") return <FilePart part={part} />;
  return "data" in part ? <Value of={part.data} well /> : null;
}
