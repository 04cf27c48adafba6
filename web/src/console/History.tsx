import { useState } from "react";
import useSWR from "swr";
import { Ask } from "../ui/actions";
import { Card, Empty, Problem } from "../ui/basics";
import { change, read } from "../ui/http";
import { Table } from "../ui/Table";
import { api, to } from "./api";

type Point = { at: string; changed: string[] };
type Page = { points: Point[]; next: string | null };

const exactly = (at: string) => new Date(at).toLocaleString();

export function History({ id }: { id: string }) {
  const [before, setBefore] = useState<string | null>(null);
  // It is not read every few seconds, since each reading makes the server store the agent.
  const { data, error } = useSWR<Page, Error>(api("agent/history", { id, before }), read);
  const restore = (at: string, name?: string) =>
    change<{ id: string }>(api("agent/restore", { id }), { at, name });
  const actions = ({ at }: Point) => (
    <>
      <Ask
        button={<button type="button">Copy</button>}
        title={`Copy ${id} as it was at ${exactly(at)}?`}
        about="The copy is a new agent with that data, and with no jobs."
        submit="Copy"
        run={async ({ name }) =>
          location.assign(to("agents", { id: (await restore(at, name)).id }))
        }
      >
        <input name="name" aria-label="Name of the copy" placeholder="Name of the copy" required />
      </Ask>{" "}
      <Ask
        button={<button type="button">Restore</button>}
        title={`Restore ${id} to ${exactly(at)}?`}
        about="Other agents stay as they are. What it has now stays in its history."
        submit="Restore"
        run={() => restore(at)}
      />
    </>
  );
  const pages = (
    <>
      {before && (
        <button type="button" onClick={() => setBefore(null)}>
          Latest
        </button>
      )}
      {data?.next && (
        <button type="button" onClick={() => setBefore(data.next)}>
          Earlier
        </button>
      )}
    </>
  );
  return (
    <>
      <Problem error={error} />
      <Card title="History" actions={pages} flush>
        <Table
          label="History"
          rows={data?.points ?? []}
          idOf={(point) => point.at}
          empty={<Empty title={error ? "It could not be read" : "Loading…"} />}
          columns={[
            ["Time", ({ at }) => <time dateTime={at}>{exactly(at)}</time>, "nowrap"],
            ["Changed", ({ changed }) => changed.join(", ") || "The earliest that is kept", "wide"],
            ["Actions", actions, "number"],
          ]}
        />
      </Card>
    </>
  );
}
