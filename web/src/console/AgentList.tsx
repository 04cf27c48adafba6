import type { ReactNode } from "react";
import { Card, Empty, Problem } from "../ui/basics";
import { Value } from "../ui/Code";
import { useLive } from "../ui/http";
import { type Column, Table } from "../ui/Table";
import { type AgentDetail, api, type KvPage } from "./api";
import { useOffset, usePager } from "./paging";

/** How many entries of each list the API gives at once. */
const LISTED = 100;

type List = "connections" | "jobs" | "failed_jobs" | "stuck_sends";
type Props<Name extends List> = {
  agent: AgentDetail;
  list: Name;
  title: string;
  empty: ReactNode;
  columns: Column<AgentDetail[Name][number]>[];
};

export function AgentList<Name extends List>({ agent, list, title, ...table }: Props<Name>) {
  const { offset, controls } = useOffset(agent.totals[list], LISTED);
  const later = useLive<AgentDetail>(offset ? api("agent", { id: agent.id, offset }) : null);
  const rows: AgentDetail[Name][number][] | undefined = (offset ? later.data : agent)?.[list];
  return (
    <Card title={title} actions={controls} flush>
      <Problem error={later.error} />
      {rows?.length === 0 && offset > 0 ? (
        <Empty title="Nothing is left on this page" />
      ) : rows ? (
        <Table label={title} rows={rows} idOf={(row) => row.id} {...table} />
      ) : (
        <Empty title="Loading…" />
      )}
    </Card>
  );
}

export function KeysAndValues({ agent: { id, kv } }: { agent: AgentDetail }) {
  const { at: after, buttons } = usePager<string>();
  const later = useLive<KvPage>(after === undefined ? null : api("agent/kv", { id, after }));
  const page = after === undefined ? kv : later.data;
  const controls = kv.next !== null && (
    <>
      <span className="muted">{kv.total.toLocaleString("en")} in all</span>
      {buttons(page?.next ?? null)}
    </>
  );
  return (
    <Card title="Keys and values" actions={controls || buttons(null)} flush>
      <Problem error={later.error} />
      <Table
        label="Keys and values"
        rows={Object.entries(page?.values ?? {})}
        empty={<Empty title={page ? "No keys" : "Loading…"} />}
        columns={[
          ["Key", ([key]) => key, "mono"],
          ["Value", ([, value]) => <Value of={value} />, "bare"],
        ]}
      />
    </Card>
  );
}
