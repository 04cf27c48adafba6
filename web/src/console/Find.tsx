// One search for any id. The text may be a whole pasted message with the id somewhere in it.
import { useEffect } from "react";
import useSWR from "swr";
import { Card, Empty, Problem } from "../ui/basics";
import { Refusal, read } from "../ui/http";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { type AgentSummary, api, type CallPage, RUN_PREFIX, to } from "./api";
import { callLink } from "./GatewayCall";
import { usePlace } from "./place";

type Found = { kind: string; id: string; href: string };
type Kind = {
  kind: string;
  /** The ids of this kind that a text may hold. */
  idsIn: (text: string) => string[];
  /** Gives the link to one, if it exists. */
  locate: (id: string) => Promise<string | undefined>;
};

const MOST_IDS = 5;
const NAMED_AGENTS = 20;
const segment = encodeURIComponent;
const matches = (pattern: RegExp) => (text: string) => text.toLowerCase().match(pattern) ?? [];
const ifThere = (url: string, link: string) => read(url).then(() => link);

/** An agent's id from one that is in quotes, is a URL's path or has spaces around its slash. */
const asAgentId = (text: string) =>
  text
    .replace(/^["'`]|["'`]$/g, "")
    .replace(/^\/agents\//, "")
    .replace(/\s*\/\s*/, "/");

const KINDS: Kind[] = [
  {
    kind: "Error",
    idsIn: matches(/\b[0-9a-f]{12}\b/g),
    locate: (id) => ifThere(api(`logs/errors/${id}`), to("logs", { error: id })),
  },
  {
    kind: "Request",
    idsIn: (text) =>
      matches(/\b(call_)?[0-9a-f]{24}\b/g)(text).map((id) => `call_${id.slice(-24)}`),
    async locate(id) {
      const [call] = (await read<CallPage>(api("gateway/log", { id, limit: 1 }))).calls;
      return call && callLink(id, call.time + call.seconds);
    },
  },
  {
    kind: "Trace",
    idsIn: matches(/\b[0-9a-f]{32}\b/g),
    locate: (id) => ifThere(api(`traces/${id}`), to("traces", { id })),
  },
  {
    kind: "Run",
    // An app may choose a run's id, so any text could be one.
    idsIn: (text) =>
      [text.replace(RUN_PREFIX, ""), ...matches(/\b[0-9a-f]{28}\b/g)(text)].filter(
        (id) => /^[^/]{1,500}$/.test(id) && !/^\.+$/.test(id),
      ),
    locate: (id) =>
      ifThere(api(`workflows/runs/${segment(id)}`, { steps: false }), to("workflows", { id })),
  },
  {
    kind: "Agent",
    idsIn: (text) =>
      [text, asAgentId(text)].filter((id) => /^[\w-]+\/./.test(id) && !id.startsWith(RUN_PREFIX)),
    locate: (id) => ifThere(api("agent", { id }), to("agents", { id })),
  },
];

function unlessMissing(error: unknown) {
  if (!(error instanceof Refusal && [400, 404, 422].includes(error.status))) throw error;
}

async function find(text: string): Promise<{ exact: Found[]; similar: Found[] }> {
  const lookups = KINDS.flatMap(({ kind, idsIn, locate }) =>
    [...new Set(idsIn(text))].slice(0, MOST_IDS).map(async (id) => {
      const href = await locate(id).catch(unlessMissing);
      return href ? [{ kind, id, href }] : [];
    }),
  );
  const exact = (await Promise.all(lookups)).flat();
  if (exact.length) return { exact, similar: [] };
  const url = api("agents", { search: text, limit: NAMED_AGENTS });
  const { agents } = await read<{ agents: AgentSummary[] }>(url);
  return {
    exact,
    similar: agents.map(({ id }) => ({ kind: "Agent", id, href: to("agents", { id }) })),
  };
}

export function FindBox() {
  return (
    <search>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          const text = String(new FormData(event.currentTarget).get("text")).trim();
          if (text) location.assign(to("find", { text }));
        }}
      >
        <input
          type="search"
          name="text"
          aria-label="Find by id"
          placeholder="Find by id"
          title="An error, request, run, trace or agent"
        />
      </form>
    </search>
  );
}

export function Find() {
  const text = usePlace().query.text?.trim() ?? "";
  const { data, error, isValidating } = useSWR(["find", text], () => find(text), {
    dedupingInterval: 0,
  });
  const only = !isValidating && data?.exact.length === 1 && data.exact[0]?.href;
  useEffect(() => {
    if (only) location.replace(only);
  }, [only]);
  return (
    <>
      <Heading title="Find" about={<code className="text">{text}</code>} />
      <Problem error={error} />
      <Card flush>
        <Table
          label="Found"
          rows={data ? [...data.exact, ...data.similar] : []}
          empty={
            data ? (
              <Empty title="No error, request, run, trace or agent has that id">
                Only the latest errors, requests and traces are kept.
              </Empty>
            ) : (
              <Empty title={error ? "The search failed" : "Searching…"} />
            )
          }
          columns={[
            ["Id", ({ id, href }) => <a href={href}>{id}</a>, "mono"],
            ["Kind", ({ kind }) => kind, "muted"],
          ]}
        />
      </Card>
      <div className="row">
        <a className="button" href={to("agents", { search: text })}>
          Search all agents
        </a>
        <a className="button" href={to("logs", { search: text })}>
          Search the log
        </a>
        <a className="button" href={to("gateway", { text, period: "Last 30 days" })}>
          Search prompts and answers
        </a>
      </div>
    </>
  );
}
