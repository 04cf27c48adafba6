import { lazy, Suspense, useState } from "react";
import { Action, Ask } from "../ui/actions";
import { Card, Empty, Facts, Problem, Status, Tabs, Time } from "../ui/basics";
import { Code, Value } from "../ui/Code";
import { asText, count, duration } from "../ui/format";
import { change, useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import {
  type Activity,
  type AgentDetail,
  type AppDescription,
  api,
  type Job,
  type Method,
  to,
} from "./api";
import { Files } from "./Files";
import { History } from "./History";
import { AgentLink, ErrorText, Live } from "./parts";
import { SchemaForm } from "./SchemaForm";
import { Sql } from "./Sql";

const AgentChat = lazy(() => import("./AgentChat"));

export function Agent({ id }: { id: string }) {
  const [kind = ""] = id.split("/");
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
            {agent && <Status of={agent.place ? "awake" : "asleep"} />}
          </span>
        }
      >
        <a className="button" href={to("logs", { agent: id })}>
          Logs
        </a>
        <a className="button" href={to("traces", { agent: id })}>
          Traces
        </a>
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

function StuckSends({ agent: { id, stuck_sends } }: { agent: AgentDetail }) {
  return (
    <Card title="Stuck sends" flush>
      <Table
        label="Stuck sends"
        rows={stuck_sends}
        idOf={(send) => send.id}
        empty={null}
        columns={[
          ["To", ({ target }) => <AgentLink id={target} />],
          ["Error", ({ error }) => <ErrorText text={error} />, "wide"],
          ["Attempts", ({ attempts }) => attempts, "number"],
          ["Next try", ({ retry_at }) => <Time at={retry_at} />],
          [
            "Action",
            (send) => (
              <Ask
                button={<button type="button">Cancel</button>}
                title={`Cancel the sends to ${send.target}?`}
                about="All of this agent's messages that wait for that receiver are deleted."
                submit="Delete them"
                run={() => change(api("agent/job", { id, job: send.id }), undefined, "DELETE")}
              />
            ),
            "number",
          ],
        ]}
      />
    </Card>
  );
}

const titled = (title: string, shown: number, total: number) =>
  total > shown ? `${title} (${shown} of ${total.toLocaleString()})` : title;

function Overview({ agent }: { agent: AgentDetail }) {
  const { place, totals, connections } = agent;
  const values = Object.entries(agent.kv.values);
  return (
    <div className="grid">
      <div className="stack">
        <Card title="State" flush>
          {agent.state === null ? <Empty title="No stored state" /> : <Value of={agent.state} />}
        </Card>
        <Card title={titled("Keys and values", values.length, agent.kv.total)} flush>
          <Table
            label="Keys and values"
            rows={values}
            empty={<Empty title="No keys" />}
            columns={[
              ["Key", ([key]) => key, "mono"],
              ["Value", ([, value]) => <Value of={value} />, "bare"],
            ]}
          />
        </Card>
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
        <Card title={titled("Connections", connections.length, totals.connections)} flush>
          <Table
            label="Open connections"
            rows={connections}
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
        </Card>
      </div>
    </div>
  );
}

function Methods({ id, kind }: { id: string; kind: string }) {
  async function call(method: Method, values: Record<string, unknown>) {
    const { "*args": rest, ...kwargs } = values;
    // Further arguments can only follow those before them.
    const args = rest ? [...Object.values(kwargs), ...(rest as unknown[])] : [];
    const body = { method: method.name, args, kwargs: rest ? {} : kwargs };
    return (await change<{ result: unknown }>(api("agent/call", { id }), body)).result;
  }
  const schemaOf = ({ parameters, rest }: Method) =>
    rest
      ? {
          ...parameters,
          required: Object.keys(parameters.properties ?? {}),
          properties: { ...parameters.properties, "*args": { type: "array", items: rest } },
        }
      : parameters;
  return (
    <Live<{ methods: Method[] }> url={api(`classes/${encodeURIComponent(kind)}`)}>
      {({ methods }) => (
        <div className="grid">
          {methods.map((method) => (
            <SchemaForm
              key={method.name}
              name={method.name}
              about={method.description}
              schema={schemaOf(method)}
              submit="Call"
              run={(values) => call(method, values)}
            />
          ))}
          {!methods.length && (
            <Card flush>
              <Empty title="No methods to call">
                Mark a method with <code>@rpc</code>, and its form appears here.
              </Empty>
            </Card>
          )}
        </div>
      )}
    </Live>
  );
}

function Jobs({ agent: { id, jobs, failed_jobs, totals } }: { agent: AgentDetail }) {
  const remove = (job: Job, verb: string, about: string) => (
    <Ask
      button={<button type="button">{verb}</button>}
      title={`${verb} this call of ${job.method}?`}
      about={about}
      submit={`${verb} the job`}
      run={() => change(api("agent/job", { id, job: job.id }), undefined, "DELETE")}
    />
  );
  const retry = (job: Job) => change(api("agent/job/retry", { id, job: job.id }));
  function call({ method, args, kwargs }: Job) {
    const named = Object.entries(kwargs).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    const text = `${method}(${[...args.map((each) => JSON.stringify(each)), ...named].join(", ")})`;
    return (
      <code className="clip" title={text}>
        {text}
      </code>
    );
  }
  return (
    <div className="stack">
      <Card title={titled("Schedules and queue", jobs.length, totals.jobs)} flush>
        <Table
          label="Waiting jobs"
          rows={jobs}
          idOf={(job) => job.id}
          empty={<Empty title="Nothing is scheduled" />}
          columns={[
            ["Call", call],
            ["Due", ({ due }) => <Time at={due} />],
            [
              "Repeats",
              ({ cron, every }) => cron ?? (every ? `every ${duration(every)}` : "no"),
              "nowrap",
            ],
            ["From", ({ origin }) => origin, "muted"],
            [
              "Action",
              (job) => remove(job, "Cancel", "It is deleted, and does not run again."),
              "number",
            ],
          ]}
        />
      </Card>
      <Card title={titled("Failed jobs", failed_jobs.length, totals.failed_jobs)} flush>
        <Table
          label="Jobs that failed"
          rows={failed_jobs}
          idOf={(job) => job.id}
          empty={<Empty title="No job has failed" />}
          columns={[
            ["Call", call],
            ["Error", ({ error }) => <ErrorText text={error} />, "wide"],
            ["Failed", ({ failed_at }) => <Time at={failed_at} />],
            ["Attempts", ({ attempts }) => attempts, "number"],
            [
              "Actions",
              (job) => (
                <>
                  <Action run={() => retry(job)}>Retry</Action>{" "}
                  {remove(job, "Remove", "It is deleted, and can no longer be retried.")}
                </>
              ),
              "number",
            ],
          ]}
        />
      </Card>
    </div>
  );
}
