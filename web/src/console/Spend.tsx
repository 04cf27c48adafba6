import { Card, Empty, Tabs } from "../ui/basics";
import { count, dollars, duration } from "../ui/format";
import { type Column, Table } from "../ui/Table";
import { api, type Measure, type Query, RUN_PREFIX, type Total, to } from "./api";
import { Chart } from "./Chart";
import { ExportCsv } from "./ExportCsv";
import { useOffset } from "./paging";
import { Live } from "./parts";
import type { Period } from "./period";
import { usePlace } from "./place";

const PAGE_ROWS = 10;
const DIMENSIONS = ["model", "user", "agent", "key"];
const COUNTS = {
  requests: "Requests",
  errors: "Failed requests",
  failed_attempts: "Failed attempts",
  cached: "Cache hits",
  input_tokens: "Tokens in",
  output_tokens: "Tokens out",
} as const;
const COUNTED = Object.keys(COUNTS) as (keyof typeof COUNTS)[];
const COLOURS: Partial<Record<Measure, string>> = {
  errors: "#e5484d",
  failed_attempts: "#e5484d",
  cached: "#2fa466",
};
/** The name of the key under which the app's own calls are made. */
const APP_KEY = "agents";

const hourLabel = (time: number) =>
  new Date(time * 1000).toLocaleTimeString([], { hour: "numeric" });
const dayLabel = (time: number) =>
  new Date(time * 1000).toLocaleDateString([], { month: "short", day: "numeric" });
const sum = (name: Measure) => (totals: Total[]) =>
  totals.reduce((amount, total) => amount + total[name], 0);
const meanSeconds = (totals: Total[]) => sum("seconds")(totals) / (sum("requests")(totals) || 1);
const SIX_PLACES = { style: "currency", currency: "USD", maximumFractionDigits: 6 } as const;

const CHARTS = [
  { title: "Cost, where priced", of: sum("dollars"), format: dollars },
  ...COUNTED.map((name) => ({
    title: COUNTS[name],
    of: sum(name),
    format: count,
    colour: COLOURS[name],
  })),
  { title: "Mean latency", of: meanSeconds, format: duration, colour: "#5b8def" },
];

export function Charts({ period, model }: { period: Period; model?: string }) {
  const { query, step, starts, milliseconds } = period;
  return (
    <Live<Total[]> list milliseconds={milliseconds} url={api("gateway/totals", { ...query, step })}>
      {(all) => {
        const totals = all.filter(({ name }) => !model || name === model);
        const groups = Map.groupBy(totals, ({ start }) => starts.findLast((each) => each <= start));
        return (
          <div className="charts four">
            {CHARTS.map(({ of, ...chart }) => (
              <Chart
                key={chart.title}
                {...chart}
                times={starts}
                values={starts.map((start) => of(groups.get(start) ?? []))}
                summary={chart.format(of(totals))}
                label={step === "day" ? dayLabel : hourLabel}
              />
            ))}
          </div>
        );
      }}
    </Live>
  );
}

export function Spend({ period }: { period: Period }) {
  const { query, filter } = usePlace();
  const tabs = DIMENSIONS.map((by) => [
    `By ${by}`,
    <Live<Total[]>
      key={JSON.stringify([period.query, query.model])}
      milliseconds={period.milliseconds}
      url={api("gateway/totals", { ...period.query, by, step: "all" })}
    >
      {(totals) => <Breakdown by={by} totals={totals} days={period.days} />}
    </Live>,
  ]);
  return (
    <Tabs
      label="Spend"
      tabs={Object.fromEntries(tabs)}
      current={`By ${query.by}`}
      choose={(name) => filter({ by: name.replace("By ", "") })}
    />
  );
}

function Breakdown({ by, totals, days }: { by: string; totals: Total[]; days: string }) {
  const { query } = usePlace();
  // The sums by user, agent and key are not kept for each model.
  const ignoresModel = Boolean(query.model) && by !== "model";
  const rows = totals
    .filter(({ name }) => !query.model || ignoresModel || name === query.model)
    .sort((a, b) => b.dollars - a.dollars || b.requests - a.requests);
  const { offset, controls } = useOffset(rows.length, PAGE_ROWS);
  const keyed = by === "user" ? (["key"] as const) : [];
  const exported = [...keyed, ...COUNTED, "dollars", "seconds"] as const;

  function name({ name, key }: Total) {
    if (!name) return <span className="muted">No {by}</span>;
    const only: Query = { ...(by === "user" && { key: key ?? APP_KEY }), [by]: name };
    const { period, first, last } = query;
    return (
      <a className="clip" title={name} href={to("gateway", { period, first, last, by, ...only })}>
        {by === "agent" && `${name}/` === RUN_PREFIX ? "Workflow runs" : name}
        {key && <span className="muted"> of the key {key}</span>}
      </a>
    );
  }
  const actions = rows.length > 0 && (
    <>
      <strong>{sum("dollars")(rows).toLocaleString("en", SIX_PLACES)} in all</strong>
      {controls}
      <ExportCsv
        name={`spend-by-${by}-${days}`}
        label="Export spend"
        columns={[by, ...exported]}
        rows={() => rows.map((row) => [row.name, ...exported.map((column) => row[column])])}
      />
    </>
  );
  return (
    <Card title={`Spend by ${by}`} actions={actions} flush>
      {ignoresModel && (
        <p className="notice warn">
          This table and its export count all models, and not only {query.model}.
        </p>
      )}
      {rows.some(({ rounded }) => rounded) && (
        <p className="notice warn">
          Some of these calls are kept only by the hour or the day, so the period was rounded.
        </p>
      )}
      <Table
        label={`Spend by ${by}`}
        rows={rows.slice(offset, offset + PAGE_ROWS)}
        empty={<Empty title="Nothing was spent in this period" />}
        columns={[
          [by === "agent" ? "Kind of agent" : "Name", name],
          ["Cost", (row) => row.dollars.toLocaleString("en", SIX_PLACES), "number"],
          ...COUNTED.map(
            (measure): Column<Total> => [
              COUNTS[measure],
              (row) => row[measure].toLocaleString("en"),
              "number",
            ],
          ),
        ]}
      />
    </Card>
  );
}
