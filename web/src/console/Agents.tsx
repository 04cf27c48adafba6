import { Ask } from "../ui/actions";
import { Card, Empty, Field, Status } from "../ui/basics";
import { useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { Agent } from "./Agent";
import { type AgentSummary, type AppDescription, api, RUN_PREFIX, statusOf, to } from "./api";
import { EraseUser } from "./EraseUser";
import { Pages } from "./paging";
import { Choice, Live, Search } from "./parts";
import { usePlace } from "./place";
import { WorkflowRun } from "./WorkflowRun";

export function Agents() {
  const { id, kind, search, from } = usePlace().query;
  const app = useLive<AppDescription>(api("app")).data;
  const kinds = app?.agents.map((each) => each.kind) ?? [];
  const childKinds = app?.children.map((each) => each.kind) ?? [];
  if (id?.startsWith(RUN_PREFIX)) return <WorkflowRun id={id.slice(RUN_PREFIX.length)} />;
  if (id) return <Agent id={id} />;
  const empty =
    search || kind ? (
      <Empty title="No agent matches" />
    ) : (
      <Empty title="No agents yet">An agent comes into being when something first calls it.</Empty>
    );
  return (
    <>
      <Heading title="Agents" about="Every agent that has stored something, awake or asleep.">
        <EraseUser />
        {kinds.length > 0 && (
          <Ask
            button={
              <button type="button" className="primary">
                Open an agent
              </button>
            }
            title="Open an agent"
            about="A name that is new becomes an agent at its first call."
            submit="Open"
            run={({ kind, name }) => location.assign(to("agents", { id: `${kind}/${name}` }))}
          >
            <Field label="Kind">
              <select name="kind">
                {kinds.map((each) => (
                  <option key={each}>{each}</option>
                ))}
              </select>
            </Field>
            <Field label="Name">
              <input name="name" required />
            </Field>
          </Ask>
        )}
      </Heading>
      <div className="row">
        <Search name="search" label="Search by name" />
        <Choice name="kind" label="Kind" any="All kinds" options={[...kinds, ...childKinds]} />
      </div>
      <Live<{ agents: AgentSummary[]; next: string | null }>
        list
        url={api("agents", { kind, search, after: from, limit: 50 })}
      >
        {({ agents, next }) => (
          <>
            <Card flush>
              <Table
                label="Agents"
                rows={agents}
                idOf={(agent) => agent.id}
                empty={
                  next ? <Empty title="No match so far">The next page searches on.</Empty> : empty
                }
                columns={[
                  [
                    "Name",
                    ({ id, name, owner }) => (
                      <a className="clip" href={to("agents", { id })}>
                        {name}
                        {owner && <span className="muted"> in {owner}</span>}
                      </a>
                    ),
                  ],
                  ["Kind", ({ kind }) => kind, "muted nowrap"],
                  ["Status", (agent) => <Status of={statusOf(agent)} />],
                  [
                    "Runs on",
                    ({ place }) => place && `${place.address} · pid ${place.pid}`,
                    "mono muted nowrap",
                  ],
                ]}
              />
            </Card>
            <Pages next={next} />
          </>
        )}
      </Live>
    </>
  );
}
