import { Card, Empty, Status } from "../ui/basics";
import { Code } from "../ui/Code";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { api, type LogEntry, to } from "./api";
import { Pages } from "./paging";
import { AgentLink, Choice, Live, Search, stamp } from "./parts";
import { usePlace } from "./place";

export function Logs() {
  const { agent, level, search, error, from } = usePlace().query;
  if (error) return <Traceback id={error} />;
  return (
    <>
      <Heading title="Logs" about="What agents and the ingress log or print. Newest first." />
      <div className="row">
        <Search name="search" label="Search the text, or an error's id" />
        <Search name="agent" label="Kind, or kind/name" />
        <Choice
          name="level"
          label="Lowest level"
          any="All levels"
          options={["info", "warning", "error"]}
        />
      </div>
      <Live<{ entries: LogEntry[]; older: string | null }>
        list
        url={api("logs", { agent, level, search, before: from, limit: 200 })}
      >
        {({ entries, older }) => (
          <>
            <Card flush>
              <Table
                label="Log"
                flows
                rows={entries.toReversed()}
                idOf={(entry) => entry.id}
                empty={
                  <Empty
                    title={
                      agent || level || search ? "No entry matches" : "Nothing has been logged"
                    }
                  />
                }
                columns={[
                  ["Time", ({ time }) => stamp(time), "mono muted nowrap"],
                  ["Level", (entry) => <Status of={entry.level} />],
                  [
                    "Agent",
                    (entry) =>
                      entry.agent && (
                        <span className="clip">
                          <AgentLink id={entry.agent} />
                        </span>
                      ),
                  ],
                  ["Text", (entry) => <LogText entry={entry} />, "mono wide"],
                  [
                    "Trace",
                    ({ trace }) => trace && <a href={to("traces", { id: trace })}>Trace</a>,
                  ],
                ]}
              />
            </Card>
            <Pages next={older} />
          </>
        )}
      </Live>
    </>
  );
}

export function LogText({ entry: { text, error_id } }: { entry: LogEntry }) {
  if (!error_id) return <span className="text">{text}</span>;
  const lines = text.trim().split("\n");
  return (
    <a className="text" href={to("logs", { error: error_id })}>
      {[...new Set([lines[0], lines.at(-1)])].join("\n")}
    </a>
  );
}

function Traceback({ id }: { id: string }) {
  return (
    <>
      <Heading title="Error" about={<code>{id}</code>} />
      <Live<LogEntry> url={api(`logs/errors/${encodeURIComponent(id)}`)}>
        {({ agent, time, text, trace }) => (
          <Card
            title={agent ? <AgentLink id={agent} /> : "The ingress"}
            actions={
              <>
                <span className="muted">{stamp(time)}</span>
                {trace && (
                  <a className="button" href={to("traces", { id: trace })}>
                    Trace
                  </a>
                )}
              </>
            }
            flush
          >
            <Code text={text} className="wrap tall" />
          </Card>
        )}
      </Live>
    </>
  );
}
