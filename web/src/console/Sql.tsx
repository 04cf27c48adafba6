import { useState } from "react";
import { Form, useAction } from "../ui/actions";
import { Card, Empty, Problem } from "../ui/basics";
import { asText, plural } from "../ui/format";
import { change, parseJson, send, withJson } from "../ui/http";
import { type Column, Table } from "../ui/Table";
import { api, type SqlResult } from "./api";
import { ExportCsv } from "./ExportCsv";
import { useOffset } from "./paging";
import { usePlace } from "./place";

const TABLES = "SELECT name, sql FROM sqlite_schema WHERE type = 'table'";
const PAGE_ROWS = 200;
const MOST_ROWS_AT_ONCE = 100_000;

type Answer = SqlResult & { query: string };

export function Sql({ id }: { id: string }) {
  const place = usePlace();
  const [answer, setAnswer] = useState<Answer>();
  async function run({ query = "", write }: Record<string, string>) {
    setAnswer(undefined);
    const body = { query, write: Boolean(write) };
    const result = await change<SqlResult>(api("agent/sql", { id }), body).catch((error: Error) => {
      if (error.message.endsWith("changes were not allowed."))
        error.message += " Tick “Allow changes” to run it.";
      throw error;
    });
    setAnswer({ ...result, query });
  }
  return (
    <div className="stack">
      <Form
        submit="Run"
        run={run}
        beside={
          <label className="row">
            <input type="checkbox" name="write" /> Allow changes
          </label>
        }
      >
        <textarea
          name="query"
          aria-label="Query"
          className="mono"
          rows={4}
          required
          spellCheck={false}
          defaultValue={place.query.sql ?? TABLES}
          onBlur={(event) => place.filter({ sql: event.target.value })}
        />
      </Form>
      {answer && <Rows id={id} first={answer} />}
    </div>
  );
}

/** The query runs again for each further part of its result, without leave to change anything. */
async function allRows(id: string, first: Answer) {
  let [rows, part]: [unknown[][], SqlResult] = [first.rows, first];
  while (part.truncated) {
    const body = { query: first.query, offset: rows.length, limit: MOST_ROWS_AT_ONCE };
    const response = await send(api("agent/sql", { id }), withJson(body));
    part = parseJson(await response.text()) as SqlResult;
    if (part.truncated && !part.rows.length)
      throw new Error(`Row ${rows.length + 1} is too large to send. Select fewer columns.`);
    rows = rows.concat(part.rows);
  }
  return rows;
}

function Rows({ id, first }: { id: string; first: Answer }) {
  const { columns, changed, rows_changed } = first;
  const rest = useAction<unknown[][]>();
  const rows = rest.result ?? first.rows;
  const isPartial = first.truncated && !rest.result;
  const { offset, controls } = useOffset(rows.length, PAGE_ROWS);
  const cell = (value: unknown) =>
    value === null ? <span className="muted">NULL</span> : asText(value);
  const counted = `${isPartial ? "The first " : ""}${plural(rows.length, "row")}`;
  const outcome = rows_changed ? `${plural(rows_changed, "row")} changed` : "Done";
  const actions = (
    <>
      {controls}
      {isPartial && !changed && (
        <button
          type="button"
          aria-disabled={rest.busy}
          onClick={() => rest.run(() => allRows(id, first))}
        >
          Load all rows
        </button>
      )}
      {rows.length > 0 && (
        <ExportCsv
          name={`${id}-rows`}
          columns={columns}
          // A change cannot be run again for the rest of what it returned.
          label={
            isPartial && changed ? `Export the first ${plural(rows.length, "row")}` : undefined
          }
          rows={() => (isPartial && !changed ? allRows(id, first) : rows)}
        />
      )}
    </>
  );
  return (
    <Card title={changed ? outcome : counted} actions={actions} flush>
      <Problem error={rest.error} />
      <Table
        label="Rows"
        rows={rows.slice(offset, offset + PAGE_ROWS)}
        empty={
          <Empty
            title={changed ? "The change is stored" : "The query gave no rows and changed nothing"}
          />
        }
        columns={columns.map(
          (name, at): Column<unknown[]> => [name, (row) => cell(row[at]), "mono cell"],
        )}
      />
    </Card>
  );
}
