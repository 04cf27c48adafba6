import { type ReactNode, Suspense, useRef, useState } from "react";
import { Action, Ask } from "../ui/actions";
import { Empty, Problem } from "../ui/basics";
import { Offline, useConnected } from "../ui/offline";
import { Composer } from "./Composer";
import { replyToRetry } from "./endings";
import type { ChatAgent } from "./exchange";
import { Message } from "./Message";
import { SubAgents } from "./SubAgentCard";
import { type Tools, useConversation } from "./useConversation";
import "./chat.css";

export type ChatProps = {
  agent: ChatAgent;
  greeting: string;
  suggestions?: string[];
  /** The agent's `@tool(client=True)` methods, which run here. */
  tools?: Tools;
  /** Shown after the newest message. */
  children?: ReactNode;
};

export function Chat(props: ChatProps) {
  return (
    <div className="chat">
      <Suspense fallback={<Empty title="Loading…" />}>
        <SubAgents agent={props.agent}>
          <Conversation {...props} />
        </SubAgents>
      </Suspense>
    </div>
  );
}

function Conversation({ agent, greeting, suggestions = [], tools = {}, children }: ChatProps) {
  const chat = useConversation(agent, tools);
  const { messages, busy, sending, showMore } = chat;
  const connected = useConnected(agent);
  const [draft, setDraft] = useState("");
  const [problem, setProblem] = useState<unknown>();
  const log = useRef<HTMLDivElement>(null);
  const field = useRef<HTMLTextAreaElement>(null);
  const retryable = replyToRetry(messages);

  // The button that was pressed goes away, so the focus needs another place.
  function turnToNewest() {
    setProblem(undefined);
    log.current?.scrollTo({ top: 0 });
    field.current?.focus();
  }
  function send(text: string) {
    turnToNewest();
    chat.send(text).catch((error) => {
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
        <Composer
          ref={field}
          text={draft}
          setText={setDraft}
          busy={busy || sending}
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
