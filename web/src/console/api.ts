// The shapes of the admin API, which /_roost/api/openapi.json describes in full.
import { inApp } from "../ui/base";
import type { Schema } from "./SchemaForm";

export type Query = Record<string, string | number | boolean | null | undefined>;

function withQuery(path: string, query: Query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text ? `${path}?${text}` : path;
}

export const api = (path: string, query: Query = {}) =>
  withQuery(inApp(`/_roost/api/${path}`), query);

/** A link to a page of the console. */
export const to = (page: string, query: Query = {}) => withQuery(`#/${page}`, query);

/** A run is kept in an agent of Roost's own, whose id is this and then the run's. */
export const RUN_PREFIX = "roost-run/";

type AgentKind = { kind: string; chat: boolean };
export type AppDescription = {
  name: string;
  agents: AgentKind[];
  children: AgentKind[];
  mcp: string[];
};

export type Check = { name: string; ok: boolean; text: string; agents: string[] };

export type Place = {
  host: string;
  actor: string | null;
  node: string | null;
  address: string | null;
  pid: number | null;
};
export type AgentSummary = {
  id: string;
  kind: string;
  name: string;
  owner: string | null;
  cold: boolean;
  path: string;
  place: Place | null;
};
export type Job = { id: string; method: string; args: unknown[]; kwargs: object; attempts: number };
export type WaitingJob = Job & {
  origin: string;
  due: string;
  every: number | null;
  cron: string | null;
  timezone: string | null;
};
export type KvPage = { values: Record<string, unknown>; total: number; next: string | null };
export type Activity = { turn_seconds: number | null; waiting: number; stack: string };
export const statusOf = ({ place, cold }: AgentSummary) =>
  place ? "awake" : cold ? "cold" : "asleep";

export type AgentDetail = AgentSummary & {
  problem: string | null;
  placement: string | null;
  activity: Activity | null;
  stuck_sends: { id: string; target: string; attempts: number; retry_at: string; error: string }[];
  state: unknown;
  connections: { id: string; user: string | null; readonly: boolean; state: unknown }[];
  kv: KvPage;
  jobs: WaitingJob[];
  failed_jobs: (Job & { error: string; failed_at: string })[];
  totals: Record<"connections" | "jobs" | "failed_jobs" | "sends" | "stuck_sends", number>;
  database_bytes: number;
};
export type Method = {
  name: string;
  description: string | null;
  parameters: Schema;
  positional_only: string[];
  keyword_only: string[];
  rest: Schema | null;
  extra: Schema | null;
};
export type SqlResult = {
  columns: string[];
  rows: unknown[][];
  truncated: boolean;
  changed: boolean;
  rows_changed: number;
};

export type Run = {
  id: string;
  workflow: string;
  state: string;
  waiting_for: string[];
  agent: string | null;
  parent: string | null;
  requester: string | null;
  created: string;
  updated: string;
  error: string | null;
};
export type Step = {
  name: string;
  kind: string;
  state: string;
  started: string;
  ended: string | null;
  due: string | null;
  attempts: number;
  failed_attempts: { started: string; ended: string; error: string }[];
  result: unknown;
  error: string | null;
  by: string | null;
  child: string | null;
  event: string | null;
};
export type RunStatus = Run & {
  resumable: boolean;
  args: unknown[];
  kwargs: object;
  progress: unknown;
  output: unknown;
  steps: Step[];
};

export type Model = { name: string; engine: string; model: string; task: string };
export type Measure =
  | "requests"
  | "errors"
  | "failed_attempts"
  | "cached"
  | "input_tokens"
  | "output_tokens"
  | "dollars"
  | "seconds";
export type Total = Record<Measure, number> & {
  start: number;
  name: string;
  key: string | null;
  rounded: boolean;
};
export type Call = {
  id: string;
  time: number;
  route: string;
  model: string;
  key: string;
  user: string | null;
  agent: string | null;
  outcome: string;
  error: string | null;
  answered_by: string | null;
  attempts: { model: string; outcome: string; seconds: number; error: string | null }[];
  input_tokens: number;
  output_tokens: number;
  estimated: boolean;
  dollars: number | null;
  seconds: number;
  first_token_seconds: number | null;
  prompt: string | null;
  answer: string | null;
};

export type CallPage = { calls: Call[]; next: string | null };

export type LogEntry = {
  id: string;
  time: string;
  level: string;
  agent: string | null;
  text: string;
  error_id: string | null;
  trace: string | null;
};

export type Amounts = Record<string, number>;
export type Cluster = {
  nodes: {
    id: string;
    host: string;
    address: string;
    alive: boolean;
    head: boolean;
    gpu_model: string | null;
    resources: Amounts;
  }[];
  total: Amounts;
  reserved: Amounts;
};

export type Span = {
  id: string;
  parent: string | null;
  name: string;
  started: number;
  ended: number;
  failed: boolean;
  attributes: Record<string, string | number | boolean>;
};
export type TraceSummary = {
  id: string;
  name: string;
  agent: string | null;
  started: number;
  ended: number;
  spans: number;
  failed: boolean;
};
