import { inApp } from "../ui/base";
import { Card, Empty, Problem, Status } from "../ui/basics";
import { useLive } from "../ui/http";
import { useSession } from "../ui/session";

type Ticket = { id: string; customer: string; text: string; status: string };

/** With `statuses`, which the agent pushes as they change, only the tickets that it has. */
export function Tickets({ title, statuses }: { title: string; statuses?: Record<string, string> }) {
  const { data, error } = useLive<Ticket[]>(inApp("/api/tickets"));
  const user = useSession().now?.user;
  const isOwnAsManager = (customer: string) =>
    customer === user?.id && user.roles.includes("manager");
  const tickets = data?.filter(({ id }) => !statuses || id in statuses);
  return (
    <Card title={title} flush>
      <Problem error={error} />
      {tickets?.length === 0 && <Empty title="No tickets" />}
      <ul className="items">
        {tickets?.map(({ id, customer, text, status }) => (
          <li key={id} className="stack tight">
            <p className="text">{text}</p>
            <div className="row">
              <Status of={statuses?.[id] ?? status} />
              {!statuses && <span className="muted">{customer}</span>}
            </div>
            {isOwnAsManager(customer) && (statuses?.[id] ?? status) === "waiting for a manager" && (
              <p className="muted small">This is your own ticket, so another manager decides it.</p>
            )}
          </li>
        ))}
      </ul>
    </Card>
  );
}
