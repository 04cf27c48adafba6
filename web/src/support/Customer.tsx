import { useAgent } from "agents/react";
import { Chat } from "../chat/Chat";
import { ChatPage } from "../chat/ChatPage";
import { inApp } from "../ui/base";
import { Card, Problem, Status } from "../ui/basics";
import { useConnection } from "../ui/connection";
import { useLive } from "../ui/http";
import { Tickets } from "./Tickets";

type Order = { id: string; item: string; status: string; total: number };

const SUGGESTIONS = [
  "Where is order 1002?",
  "How do I return an item?",
  "I was charged twice. Open a ticket.",
];

export function Customer() {
  const connection = useConnection("support", "@me");
  const agent = useAgent<{ statuses: Record<string, string> }>(connection.options);
  return (
    <ChatPage
      title="Support"
      connection={connection}
      links={
        <a className="button quiet" href="#/manager">
          Manager
        </a>
      }
      aside={
        <>
          <Tickets title="Your tickets" statuses={agent.state?.statuses ?? {}} />
          <Orders />
        </>
      }
    >
      <Chat agent={agent} greeting="What can we do for you?" suggestions={SUGGESTIONS} />
    </ChatPage>
  );
}

function Orders() {
  const { data, error } = useLive<Order[]>(inApp("/api/orders"));
  return (
    <Card title="Your orders" flush>
      <Problem error={error} />
      <ul className="items">
        {data?.map(({ id, item, status, total }) => (
          <li key={id} className="row">
            <div className="grow">
              {item}
              <p className="muted small">
                #{id} · ${total.toFixed(2)}
              </p>
            </div>
            <Status of={status} />
          </li>
        ))}
      </ul>
    </Card>
  );
}
