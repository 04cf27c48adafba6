import { type ReactNode, Suspense, useEffect, useRef, useState } from "react";
import { Action, Ask } from "../ui/actions";
import { Empty, Problem } from "../ui/basics";
import { Offline, useConnected } from "../ui/offline";
import { Composer } from "./Composer";
import { replyToRetry } from "./endings";
import type { ChatAgent } from "./exchange";
import type { Document } from "./files";
import { Message } from "./Message";
import { MessageActions } from "./MessageActions";
import { SubAgents } from "./SubAgentCard";
import { UploadList, useDrop } from "./Uploads";
import { type Tools, useConversation } from "./useConversation";
import { type Upload, type Uploads, useUploads } from "./useUploads";
import type { Versions } from "./useVersions";
import "./chat.css";

export type ChatProps = {
  agent: ChatAgent;
  greeting: string;
  suggestions?: string[];
  /** The agent's `@tool(client=True)` methods, which run here. */
  tools?: Tools;
  /** From `useDocuments`. With it, files can be attached. */
  documents?: Document[];
  /** From `useVersions`. With it, messages can be edited and answered again. */
  versions?: Versions;
  /** Makes a new chat with the messages up to that one. It needs `versions`. */
  fork?: (messageId: string) => unknown;
  /** A message may be sent while a reply is being written. The agent's `overlap` decides the rest. */
  overlaps?: boolean;
  /** A button for the message field, and a notice to go above it. */
  call?: { button: ReactNode; notice: ReactNode };
  /** The id of a message to scroll to. */
  found?: string;
  /** Shown after the newest message. */
  children?: ReactNode;
};

export function Chat(props: ChatProps) {
  const all = useUploads(props.agent);
  const uploads = props.documents && all;
  return (
    <div className="chat" {...useDrop(uploads?.add)}>
      <Suspense fallback={<Empty title="Loading…" />}>
        <SubAgents agent={props.agent}>
          <Conversation {...props} uploads={uploads} />
        </SubAgents>
      </Suspense>
    </div>
  );
}

const filePartsOf = (uploads: Upload[]) =>
  uploads.flatMap(({ name: filename, stored }) =>
    stored
      ? [{ type: "file" as const, url: stored.url, mediaType: stored.media_type, filename }]
      : [],
  );

function Conversation(props: ChatProps & { uploads?: Uploads }) {
  const {
    agent,
    greeting,
    suggestions = [],
    tools = {},
    uploads,
    versions,
    found,
    children,
  } = props;
  const chat = useConversation(agent, tools);
  const { messages, busy, sending, showMore } = chat;
  const connected = useConnected(agent);
  const [draft, setDraft] = useState("");
  const [problem, setProblem] = useState<unknown>();
  const log = useRef<HTMLDivElement>(null);
  const field = useRef<HTMLTextAreaElement>(null);
  const retryable = replyToRetry(messages);

  const oldest = messages[0]?.id;
  const mustGoBack = Boolean(found && showMore && !messages.some(({ id }) => id === found));
  // This runs once for each page of earlier messages.
  useEffect(() => {
    if (mustGoBack) showMore?.().catch(setProblem);
  }, [mustGoBack, oldest]);

  // The button that was pressed goes away, so the focus needs another place.
  function turnToNewest() {
    setProblem(undefined);
    log.current?.scrollTo({ top: 0 });
    field.current?.focus();
  }
  function send(text: string) {
    turnToNewest();
    const attached = uploads?.arrived ?? [];
    uploads?.drop(attached);
    chat.send(text, filePartsOf(attached)).catch((error) => {
      uploads?.putBack(attached);
      setProblem(error);
      setDraft((typedSince) => (typedSince ? `${text}\n${typedSince}` : text));
    });
  }
  async function attempt(action: () => unknown) {
    turnToNewest();
    try {
      await action();
    } catch (error) {
      setProblem(error);
    }
  }

  return (
    <>
      <div
        ref={log}
        className="messages"
        role="log"
        aria-label="Messages"
        aria-busy={busy}
        tabIndex={0}
      >
        {messages.length === 0 ? (
          <div className="welcome">
            <h2>{greeting}</h2>
            <div className="row">
              {suggestions.map((text) => (
                <button key={text} type="button" onClick={() => send(text)}>
                  {text}
                </button>
              ))}
            </div>
          </div>
        ) : (
          <div className="column">
            {showMore && (
              <div className="row earlier">
                <Action run={() => showMore().then(() => log.current?.focus())}>
                  Show earlier messages
                </Action>
              </div>
            )}
            {messages.map((message) => (
              <Message
                key={message.id}
                message={message}
                answer={chat.answer}
                found={message.id === found}
                actions={
                  versions && (
                    <MessageActions
                      message={message}
                      chat={chat}
                      versions={versions[message.id]}
                      fork={props.fork}
                      onReplaced={() => log.current?.focus({ preventScroll: true })}
                    />
                  )
                }
                retry={
                  message === retryable && !busy
                    ? () => attempt(() => chat.retry(message))
                    : undefined
                }
              />
            ))}
            {children}
            {(sending || (busy && connected)) && (
              <p className="working muted">{sending ? "Sending…" : "Working…"}</p>
            )}
          </div>
        )}
      </div>
      <div className="column below">
        <Offline socket={agent} />
        <Problem error={problem ?? chat.refusal} />
        {uploads && <UploadList uploads={uploads} documents={props.documents ?? []} />}
        {props.call?.notice}
        <Composer
          ref={field}
          text={draft}
          setText={setDraft}
          busy={busy || sending}
          overlaps={props.overlaps}
          uploads={uploads}
          microphone={props.call?.button}
          send={send}
          stop={() => attempt(chat.stop)}
        />
        <div className="row muted small">
          <span className="grow">Shift+Enter starts a new line.</span>
          {messages.length > 0 && (
            <Ask
              button={
                <button type="button" className="quiet">
                  Clear chat
                </button>
              }
              title="Clear this chat?"
              about="Its messages are deleted, in every tab."
              submit="Clear"
              run={chat.clear}
            />
          )}
        </div>
      </div>
    </>
  );
}
