import { useEffect, useRef } from "react";
import { Card, Empty, Status, Time } from "../ui/basics";
import { count, duration } from "../ui/format";
import { useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { api, type Call, type CallPage, type Model, type Query, to } from "./api";
import { ExportCsv } from "./ExportCsv";
import { callLink, costOf, GatewayCall, SCAN } from "./GatewayCall";
import { allPages, Pages } from "./paging";
import { Applied, Choice, Live, Search } from "./parts";
import { type Period, PeriodChoice, usePeriod } from "./period";
import { usePlace } from "./place";
import { Charts, Spend } from "./Spend";

const OUTCOMES = ["ok", "cached", "error", "refused", "cancelled"];
const EXPORTED = [
  "key",
  "user",
  "agent",
  "outcome",
  "input_tokens",
  "output_tokens",
  "dollars",
  "seconds",
  "error",
  "prompt",
  "answer",
] as const;

/** As in the totals, a call stands under the model that answered it. */
const modelOf = (call: Call) => call.answered_by ?? call.model;

export function Gateway() {
  const { id, model } = usePlace().query;
  const period = usePeriod();
  const models = useLive<Model[]>(api("gateway/models")).data?.map(({ name }) => name) ?? [];
  if (id) return <GatewayCall id={id} />;
  const about = `Every call to a model, from agents and from /v1. Days are those of ${period.query.timezone}.`;
  return (
    <>
      <Heading title="Gateway" about={about}>
        <Choice name="model" label="Model" any="All models" options={models} />
        <PeriodChoice />
      </Heading>
      <Charts period={period} model={model} />
      <Spend period={period} />
      <Requests period={period} />
    </>
  );
}

async function exportedRows(search: Query) {
  const pages = await allPages<CallPage>(
    (before) => api("gateway/log", { ...search, before, limit: 1000 }),
    (page) => page.next,
  );
  return pages
    .flatMap((page) => page.calls)
    .map((call) => [
      new Date(call.time * 1000).toISOString(),
      call.id,
      modelOf(call),
      call.model,
      ...EXPORTED.map((name) => call[name]),
    ]);
}

function Requests({ period }: { period: Period }) {
  const { model, user, agent, key, outcome, text, from } = usePlace().query;
  const filters = { model, user, agent, key, outcome, text };
  const search = { ...filters, ...period.query };
  const isFiltered = Object.values(filters).some(Boolean);
  // A link that names a filter is about this list, which is below the charts.
  const [isLinkedTo, row] = [user ?? agent ?? key, useRef<HTMLDivElement>(null)];
  useEffect(() => {
    if (isLinkedTo) row.current?.scrollIntoView();
  }, [isLinkedTo]);
  return (
    <>
      <div className="row" ref={row}>
        <Search name="text" label="Search prompts, answers, errors and ids" />
        <Applied name="user" label="User" />
        <Applied name="agent" label="Agent" />
        <Applied name="key" label="Key" />
        <Choice name="outcome" label="Outcome" any="All outcomes" options={OUTCOMES} />
      </div>
      <Live<CallPage> list url={api("gateway/log", { ...search, before: from, scan: SCAN })}>
        {({ calls, next }) => (
          <>
            <Card flush>
              <Table
                label="Requests"
                rows={calls}
                idOf={(call) => call.id}
                empty={
                  next ? (
                    <Empty title={`No match in ${SCAN.toLocaleString()} requests`}>
                      The next page searches older ones.
                    </Empty>
                  ) : isFiltered || from ? (
                    <Empty title="No request matches" />
                  ) : (
                    <Empty title="No requests in this period">
                      <a href={to("models")}>Try a model</a> to make one.
                    </Empty>
                  )
                }
                columns={[
                  [
                    "Request",
                    (call) => (
                      <a className="clip" href={callLink(call.id, call.time + call.seconds)}>
                        {call.prompt?.trim().split("\n").at(-1) || call.route}
                      </a>
                    ),
                  ],
                  ["Outcome", (call) => <Status of={call.outcome} />],
                  [
                    "Model",
                    (call) => (
                      <>
                        {modelOf(call)}
                        {modelOf(call) !== call.model && (
                          <span className="muted"> for {call.model}</span>
                        )}
                      </>
                    ),
                    "nowrap",
                  ],
                  [
                    "From",
                    (call) => <span className="clip">{call.agent ?? call.user ?? call.key}</span>,
                    "muted",
                  ],
                  ["Tokens", (call) => count(call.input_tokens + call.output_tokens), "number"],
                  ["Cost", costOf, "number"],
                  ["Took", (call) => duration(call.seconds), "number"],
                  ["When", (call) => <Time at={call.time} />, "number"],
                ]}
              />
            </Card>
            <Pages next={next}>
              {(calls.length > 0 || next || from) && (
                <ExportCsv
                  name={`requests-${period.days}`}
                  columns={["time", "id", "model", "asked_for", ...EXPORTED]}
                  rows={() => exportedRows(search)}
                />
              )}
              <span className="muted small">
                The log keeps only the latest calls. Spend counts them all.
              </span>
            </Pages>
          </>
        )}
      </Live>
    </>
  );
}
