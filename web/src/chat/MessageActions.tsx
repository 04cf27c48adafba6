import type { UIMessage } from "ai";
import { ChevronLeft, ChevronRight, GitFork, Pencil, RefreshCw } from "lucide-react";
import { Ask, useAction } from "../ui/actions";
import { Field, Problem } from "../ui/basics";
import { IconButton } from "../ui/IconButton";
import { type Conversation, textOf } from "./useConversation";

type Props = {
  message: UIMessage;
  chat: Conversation;
  /** The ids of all of this message's versions, if it has several. */
  versions?: string[];
  fork?: (messageId: string) => unknown;
  /** Called when the message, and so its buttons, may have gone. */
  onReplaced: () => void;
};

export function MessageActions({ message, chat, versions, fork, onReplaced }: Props) {
  const { busy, error, run } = useAction();
  const mine = message.role === "user";
  const off = busy || chat.busy || chat.sending;
  const does = (work: () => Promise<unknown> | unknown, isPossible = true) => ({
    "aria-disabled": off || !isPossible,
    onClick: () => !off && isPossible && run(work),
  });
  const place = versions?.indexOf(message.id) ?? 0;
  const show = (id?: string) => does(() => chat.switchTo(id as string).then(onReplaced), !!id);
  return (
    <div className={`row message-actions ${mine ? "mine" : ""}`}>
      {versions && (
        <fieldset className="row" aria-label="Versions">
          <IconButton icon={ChevronLeft} label="Earlier version" {...show(versions[place - 1])} />
          <span className="muted small">{`${place + 1} of ${versions.length}`}</span>
          <IconButton icon={ChevronRight} label="Later version" {...show(versions[place + 1])} />
        </fieldset>
      )}
      {mine ? (
        <Ask
          button={<IconButton icon={Pencil} label="Edit" disabled={off} />}
          title="Edit your message"
          about="It gets a new answer. You can go back to this version."
          submit="Send"
          run={({ text = "" }) => chat.edit(message, text.trim())}
        >
          <Field label="Your message">
            <textarea name="text" rows={5} required defaultValue={textOf(message)} />
          </Field>
        </Ask>
      ) : (
        chat.promptOf(message) && (
          <IconButton
            icon={RefreshCw}
            label="Answer again"
            {...does(() => chat.regenerate(message).then(onReplaced))}
          />
        )
      )}
      {fork && !mine && (
        <IconButton icon={GitFork} label="Fork from here" {...does(() => fork(message.id))} />
      )}
      <Problem error={error} />
    </div>
  );
}
