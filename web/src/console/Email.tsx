import { type ReactNode, useState } from "react";
import { Ask } from "../ui/actions";
import { Card, Empty, Facts, Field } from "../ui/basics";
import { change } from "../ui/http";
import { Heading } from "../ui/Shell";
import { api } from "./api";
import { AgentLink, Live, stamp } from "./parts";

type Sent = Record<"id" | "agent" | "sender" | "reply_to" | "message_id" | "subject", string> & {
  date: number;
  to: string[];
  cc: string[];
  text: string;
  html: string | null;
  attachments: string[];
};
type Page = { dev: boolean; sends?: boolean; targets?: string[]; sent: Sent[] };

type WriteProps = {
  button: ReactNode;
  to?: string;
  answers?: Sent;
  onDelivered: (agent: string) => void;
};

function Write({ button, to, answers, onDelivered }: WriteProps) {
  async function send(fields: Record<string, string>) {
    const letter = { to: answers?.reply_to, in_reply_to: answers?.message_id, ...fields };
    onDelivered((await change<{ agent: string }>(api("email"), letter)).agent);
  }
  return (
    <Ask
      button={button}
      title={answers ? "Reply to this message" : "Write to an agent"}
      about="The agent gets it as it would get real mail."
      submit="Send"
      run={send}
    >
      <Field label="From">
        <input name="sender" required defaultValue={answers?.to[0] ?? "you@example.com"} />
      </Field>
      {!answers && (
        <Field label="To" hint="An address, or KIND/NAME for any agent whatever its access rule.">
          <input name="to" required defaultValue={to} />
        </Field>
      )}
      <Field label="Subject">
        <input name="subject" defaultValue={answers?.subject} />
      </Field>
      <Field label="Text">
        <textarea name="text" rows={6} />
      </Field>
    </Ask>
  );
}

function Message({ sent, actions }: { sent: Sent; actions: ReactNode }) {
  return (
    <Card title={sent.subject || "No subject"} actions={actions}>
      <Facts
        of={{
          Agent: <AgentLink id={sent.agent} />,
          From: sent.sender,
          To: sent.to.join(", "),
          Cc: sent.cc.join(", "),
          Time: stamp(sent.date),
          Attached: sent.attachments.join(", "),
        }}
      />
      <div className="text">{sent.text}</div>
      {sent.html && (
        <details>
          <summary>HTML source</summary>
          <div className="text mono">{sent.html}</div>
        </details>
      )}
    </Card>
  );
}

function aboutPage({ dev, sends }: Page) {
  if (!dev) return "Mail is shown here only under roost dev.";
  return sends
    ? "What agents have sent, newest first."
    : "What agents would send, newest first. None of it leaves this machine.";
}

export function Email() {
  const [receiver, setReceiver] = useState<string>();
  const write = (label: string, props: Partial<WriteProps>) => (
    <Write button={<button type="button">{label}</button>} onDelivered={setReceiver} {...props} />
  );
  return (
    <Live<Page> url={api("email")}>
      {(page) => (
        <>
          <Heading title="Email" about={aboutPage(page)}>
            {page.dev && write("Write", { to: page.targets?.[0] })}
          </Heading>
          {receiver && (
            <p role="status">
              Delivered to <AgentLink id={receiver} />
            </p>
          )}
          {page.dev && page.sent.length === 0 && (
            <Card flush>
              <Empty title="No agent has sent mail yet" />
            </Card>
          )}
          {page.sent.map((sent) => (
            <Message key={sent.id} sent={sent} actions={write("Reply", { answers: sent })} />
          ))}
        </>
      )}
    </Live>
  );
}
