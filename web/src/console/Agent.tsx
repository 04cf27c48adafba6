import { lazy, Suspense, useState } from "react";
import { Action, Ask } from "../ui/actions";
import { Card, Empty, Facts, Problem, Status, Tabs } from "../ui/basics";
import { Code, Value } from "../ui/Code";
import { asText, count } from "../ui/format";
import { change, useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { AgentList, KeysAndValues } from "./AgentList";
import { type Activity, type AgentDetail, type AppDescription, api, statusOf, to } from "./api";
import { Files } from "./Files";
import { History } from "./History";
import { Jobs, StuckSends } from "./Jobs";
import { Methods } from "./Methods";
import { AgentLink, Related } from "./parts";
import { usePlace } from "./place";
import { Sql } from "./Sql";

const AgentChat = lazy(() => import("./AgentChat"));

export function Agent({ id }: { id: string }) {
  const [kind = ""] = id.split("/");
  const { query, filter } = usePlace();
  const { data, error } = useLive<AgentDetail>(api("agent", { id }));
  const isNew = error?.message.startsWith("There is no agent ");
  const agent = isNew ? undefined : data;
  const name = agent?.name ?? id.slice(kind.length + 1);
  const [wantsStack, setWantsStack] = useState<boolean>();
  const showsStack = wantsStack ?? Boolean(agent?.problem && agent.activity?.stack);
  const app = useLive<AppDescription>(api("app")).data;
  const classes = app ? [...app.agents, ...app.children] : [];
  const chats = classes.some((each) => each.kind === kind && each.chat);
  const unborn = (
    <Card flush>
      {isNew ? (
        <Empty title="This agent does not exist yet">Its first call creates it.</Empty>
      ) : (
        <Empty title={error ? "It could not be read" : "Loading…"} />
      )}
    </Card>
  );
  async function destroy() {
    await change(api("agent", { id }), undefined, "DELETE");
    location.assign(to("agents"));
  }
  return (
    <>
      <Heading
        title={name}
        about={
          <span className="row">
            <a href={to("agents", { kind })}>{kind}</a>
            {agent?.owner && (
              <span>
                in <AgentLink id={agent.owner} />
              </span>
            )}
            {agent && <Status of={statusOf(agent)} />}
          </span>
        }
      >
        <Related agent={id} />
        {agent && (
          <a className="button" href={api("agent/export", { id })}>
            Export
          </a>
        )}
        {agent?.place && (
          <>
            <button
              type="button"
              aria-expanded={showsStack}
              onClick={() => setWantsStack(!showsStack)}
            >
              Stack
            </button>
            <Ask
              button={<button type="button">Restart</button>}
              title={`Restart ${id}?`}
              about="Calls in flight fail. What is stored stays, and sockets stay open."
              submit="Restart"
              run={() => change(api("agent/restart", { id }))}
            />
            <Action run={() => change(api("agent/sleep", { id }))}>Put to sleep</Action>
          </>
        )}
        {agent && (
          <Ask
            button={
              <button type="button" className="danger">
                Destroy
              </button>
            }
            title={`Destroy ${id}?`}
            about="Its state, database, messages, files, jobs, history and children are deleted for good."
            submit="Destroy"
            run={destroy}
          />
        )}
      </Heading>
      <Problem error={(!isNew && error) || agent?.problem} />
      {showsStack && agent?.activity && <Stack activity={agent.activity} />}
      {agent && agent.stuck_sends.length > 0 && <StuckSends agent={agent} />}
      <Tabs
        label="Parts of the agent"
        current={query.tab}
        choose={(tab) => filter({ tab })}
        tabs={{
          Overview: agent ? <Overview agent={agent} /> : unborn,
          Call: <Methods id={id} kind={kind} />,
          SQL: agent ? <Sql id={id} /> : unborn,
          Files: agent ? <Files id={id} /> : unborn,
          Jobs: agent ? <Jobs agent={agent} /> : unborn,
          History: agent ? <History id={id} /> : unborn,
          Chat: chats && (agent || isNew) && (
            <Suspense>
              <AgentChat kind={kind} name={name} path={agent?.owner ? agent.path : undefined} />
            </Suspense>
          ),
        }}
      />
    </>
  );
}

function Stack({ activity: { stack, waiting } }: { activity: Activity }) {
  const queue = <span className="muted">Waiting for the turn: {waiting}</span>;
  return (
    <Card title="Stack" actions={waiting > 0 && queue} flush>
      {stack ? <Code text={stack} /> : <Empty title="None of its code is running" />}
    </Card>
  );
}

function Overview({ agent }: { agent: AgentDetail }) {
  const { place, totals } = agent;
  return (
    <div className="grid">
      <div className="stack">
        <Card title="State" flush>
          {agent.state === null ? <Empty title="No stored state" /> : <Value of={agent.state} />}
        </Card>
        <KeysAndValues agent={agent} />
      </div>
      <div className="stack">
        <Card title="Where it runs">
          <Facts
            of={{
              Placement: agent.placement,
              Address: place ? place.address : "Nowhere while it sleeps",
              Node: place?.node && (
                <a className="mono" href={to("nodes")}>
                  {place.node.slice(0, 8)}
                </a>
              ),
              "Ray actor": place?.actor && <code>{place.actor}</code>,
              Process: place?.pid,
              Database: agent.database_bytes ? `${count(agent.database_bytes / 1024)} KiB` : "None",
              Jobs: `${totals.jobs} waiting, ${totals.failed_jobs} failed`,
              "Unsent messages": totals.sends,
            }}
          />
        </Card>
        <AgentList
          agent={agent}
          list="connections"
          title="Connections"
          empty={<Empty title="Nobody is connected" />}
          columns={[
            ["User", ({ user }) => user ?? "anonymous"],
            ["Access", ({ readonly }) => (readonly ? "read" : "write")],
            ["Id", ({ id }) => <span title={id}>{id.slice(0, 8)}</span>, "mono muted"],
            [
              "State",
              ({ state }) => state !== null && <code className="clip">{asText(state)}</code>,
            ],
          ]}
        />
      </div>
    </div>
  );
}
