import { ChatPage } from "../chat/ChatPage";
import type { Approval } from "../ui/Approvals";
import { Decide } from "../ui/actions";
import { inApp } from "../ui/base";
import { Card, Empty, Problem, Time } from "../ui/basics";
import { change, Refusal, useLive } from "../ui/http";
import { SignIn } from "../ui/Identity";
import { Tickets } from "./Tickets";

type Waiting = Approval & { details: { text?: string } | null };

export function Manager() {
  const { data, error } = useLive<Waiting[]>(inApp("/api/approvals"));
  const isRefused = error instanceof Refusal && [401, 403].includes(error.status);
  return (
    <ChatPage
      title="Support desk"
      links={
        <a className="button quiet" href="#/">
          Customer
        </a>
      }
      aside={data && <Tickets title="All tickets" />}
    >
      <div className="column">
        <h2>Waiting for a manager</h2>
        <Problem error={isRefused ? "Only managers can see this page." : error} />
        {isRefused && (
          <div>
            <SignIn choose>Sign in as a manager</SignIn>
          </div>
        )}
        {data?.length === 0 && (
          <Card flush>
            <Empty title="Nothing waits for a decision">
              Other people's urgent tickets appear here by themselves.
            </Empty>
          </Card>
        )}
        {data?.map((each) => (
          <Urgent key={each.id} {...each} />
        ))}
      </div>
    </ChatPage>
  );
}

function Urgent({ id, requester, created, details }: Waiting) {
  const decide = (approved: boolean, reason: string) =>
    change(inApp(`/api/approvals/${encodeURIComponent(id)}`), { approved, reason });
  return (
    <Card title={`Urgent ticket from ${requester ?? "a customer"}`} actions={<Time at={created} />}>
      <p className="text">{details?.text}</p>
      <p className="muted small">
        Approving passes it to the support team. The customer sees your reason either way.
      </p>
      <Decide decide={decide} />
    </Card>
  );
}
