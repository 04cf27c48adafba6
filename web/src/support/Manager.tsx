import { ChatPage } from "../chat/ChatPage";
import { type Approval, Approvals } from "../ui/Approvals";
import { Problem } from "../ui/basics";
import { change, useLive } from "../ui/http";
import { SignIn } from "../ui/Identity";
import { Tickets } from "./Tickets";

export function Manager() {
  const { data, error } =
    useLive<(Approval & { details: { text?: string } | null })[]>("/api/approvals");
  const waiting = data?.map((each) => ({ ...each, details: each.details?.text ?? each.details }));
  const decide = (id: string, approved: boolean, reason: string) =>
    change(`/api/approvals/${encodeURIComponent(id)}`, { approved, reason });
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
        <Problem error={error} />
        {error && !data && (
          <div>
            <SignIn choose>Sign in as a manager</SignIn>
          </div>
        )}
        {waiting && <Approvals waiting={waiting} decide={decide} />}
      </div>
    </ChatPage>
  );
}
