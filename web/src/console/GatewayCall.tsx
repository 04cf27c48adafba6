import { Card, Empty, Facts, Problem, Status } from "../ui/basics";
import { Value } from "../ui/Code";
import { dollars, duration } from "../ui/format";
import { useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { api, type Call, type CallPage, type TraceSummary, to } from "./api";
import { Pages } from "./paging";
import { AgentLink, Live } from "./parts";
import { usePlace } from "./place";

/** How many records one search looks at, so that it is quick however long the log is. */
export const SCAN = 10_000;
const LOGGED_WITHIN_SECONDS = 5;

/** The log is in order of time, so the link says where in it to start looking. */
export const callLink = (id: string, ended: number) =>
  to("gateway", { id, from: `${Math.ceil(ended + LOGGED_WITHIN_SECONDS) * 1000}-0` });

export const costOf = (call: Call) => (call.dollars === null ? "unknown" : dollars(call.dollars));

export function GatewayCall({ id }: { id: string }) {
  const before = usePlace().query.from;
  const trace = useLive<{ traces: TraceSummary[] }>(api("traces", { mentions: id })).data
    ?.traces[0];
  return (
    <>
      <Heading title="Request" about={<code>{id}</code>}>
        {trace && (
          <a className="button" href={to("traces", { id: trace.id })}>
            Trace
          </a>
        )}
      </Heading>
      <Live<CallPage> url={api("gateway/log", { id, before, limit: 1, scan: SCAN })}>
        {({ calls: [call], next }) =>
          call ? (
            <Details call={call} />
          ) : (
            <>
              <Card flush>
                <Empty title={next ? "Not found so far" : "The log has no such request"} />
              </Card>
              <Pages next={next} />
            </>
          )
        }
      </Live>
    </>
  );
}

function Details({ call }: { call: Call }) {
  const text = (value: string | null) =>
    value ? <Value of={value} /> : <Empty title="No text was logged" />;
  return (
    <>
      <Problem error={call.error} />
      <div className="grid">
        <div className="stack">
          <Card title="Prompt" flush>
            {text(call.prompt)}
          </Card>
          <Card title="Answer" flush>
            {text(call.answer)}
          </Card>
        </div>
        <div className="stack">
          <Card title="Details" actions={<Status of={call.outcome} />}>
            <Facts
              of={{
                When: new Date(call.time * 1000).toLocaleString(),
                Route: <code>/v1/{call.route}</code>,
                Model: call.model,
                "Answered by": call.answered_by,
                Agent: call.agent && <AgentLink id={call.agent} />,
                User: call.user,
                Key: call.key,
                Tokens: `${call.input_tokens} in, ${call.output_tokens} out${call.estimated ? " (estimated)" : ""}`,
                Cost: costOf(call),
                "First token": call.first_token_seconds && duration(call.first_token_seconds),
                Took: duration(call.seconds),
              }}
            />
          </Card>
          <Card title="Attempts" flush>
            <Table
              label="Each attempt"
              rows={call.attempts}
              empty={<Empty title="No model was asked" />}
              columns={[
                ["Model", ({ model }) => model],
                ["Outcome", ({ outcome }) => <Status of={outcome} />],
                ["Error", ({ error }) => error, "muted"],
                ["Took", ({ seconds }) => duration(seconds), "number"],
              ]}
            />
          </Card>
        </div>
      </div>
    </>
  );
}
