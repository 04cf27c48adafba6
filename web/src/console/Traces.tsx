import { Card, Empty, Facts, Status, Time } from "../ui/basics";
import { duration } from "../ui/format";
import { useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { api, type LogEntry, type Span, type TraceSummary, to } from "./api";
import { callLink } from "./GatewayCall";
import { LogText } from "./Logs";
import { Pages } from "./paging";
import { AgentLink, Live, Search, stamp } from "./parts";
import { usePlace } from "./place";
import { type Bar, Timeline } from "./Timeline";

export function Traces() {
  const { id, agent, from } = usePlace().query;
  if (id) return <Trace id={id} />;
  return (
    <>
      <Heading
        title="Traces"
        about="From a message to its models, tools and workflows. Newest first."
      />
      <div className="row">
        <Search name="agent" label="Kind, or kind/name" />
      </div>
      <Live<{ traces: TraceSummary[]; next: string | null; sample: number }>
        list
        url={api("traces", { agent, before: from })}
      >
        {({ traces, next, sample }) => (
          <>
            <Card flush>
              <Table
                label="Traces"
                rows={traces}
                idOf={(trace) => trace.id}
                empty={
                  sample ? (
                    <Empty title={agent ? "No trace matches" : "No traces yet"}>
                      Each chat reply and workflow run makes one.
                    </Empty>
                  ) : (
                    <Empty title="Tracing is off">
                      Set <code>sample = 1</code> under <code>[tracing]</code> in roost.toml.
                    </Empty>
                  )
                }
                columns={[
                  ["Trace", ({ id, name }) => <a href={to("traces", { id })}>{name}</a>],
                  ["Agent", (trace) => <span className="clip">{trace.agent}</span>, "muted"],
                  ["Status", ({ failed }) => <Status of={failed ? "error" : "ok"} />],
                  ["Spans", ({ spans }) => spans, "number"],
                  ["Took", ({ started, ended }) => duration(ended - started), "number"],
                  ["When", ({ started }) => <Time at={started} />, "number"],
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

function Trace({ id }: { id: string }) {
  const url = api(`traces/${encodeURIComponent(id)}`);
  const errors = useLive<LogEntry[]>(api("logs/errors", { trace: id })).data ?? [];
  return (
    <>
      <Heading title="Trace" about={<code>{id}</code>}>
        <a className="button" href={`${url}/otlp`}>
          Export as OTLP
        </a>
      </Heading>
      <Live<Span[]> url={url}>
        {(spans) => (
          <Card flush>
            <Timeline bars={barsOf(spans)} />
          </Card>
        )}
      </Live>
      {errors.length > 0 && (
        <Card title="Errors" flush>
          <Table
            label="Errors"
            flows
            rows={errors}
            empty={null}
            columns={[
              ["Time", ({ time }) => stamp(time), "mono muted nowrap"],
              ["Error", (entry) => <LogText entry={entry} />, "mono wide"],
            ]}
          />
        </Card>
      )}
    </>
  );
}

/** Each span comes after its parent. One whose parent has not ended yet stands at the top level. */
function barsOf(spans: Span[]): Bar[] {
  const ids = new Set<string | null>(spans.map(({ id }) => id));
  const children = Map.groupBy(spans, ({ parent }) => (ids.has(parent) ? parent : null));
  const below = (parent: string | null, depth: number): Bar[] =>
    (children.get(parent) ?? []).flatMap((span) => [
      {
        id: span.id,
        name: span.name,
        depth,
        start: span.started,
        end: span.ended,
        status: span.failed ? "error" : "ok",
        details: <Attributes span={span} />,
      },
      ...below(span.id, depth + 1),
    ]);
  return below(null, 0);
}

function Attributes({ span }: { span: Span }) {
  function shown(name: string, value: string) {
    if (name === "roost.gateway.call") return <a href={callLink(value, span.ended)}>{value}</a>;
    return name === "roost.agent" ? <AgentLink id={value} /> : value;
  }
  return (
    <Facts
      of={Object.fromEntries(
        Object.entries(span.attributes).map(([name, value]) => [name, shown(name, String(value))]),
      )}
    />
  );
}
