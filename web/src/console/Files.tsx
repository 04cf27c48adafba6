import { useState } from "react";
import { mutate } from "swr";
import { Ask } from "../ui/actions";
import { Card, Empty, Time } from "../ui/basics";
import { change, send } from "../ui/http";
import { Table } from "../ui/Table";
import { api } from "./api";
import { Live } from "./parts";

type Stored = { path: string; size: number; media_type: string; modified: string };
type Page = { files: Stored[]; next: string | null };

const PAGE_FILES = 100;

export function Files({ id }: { id: string }) {
  const [after, setAfter] = useState<string | null>(null);
  const address = (path: string, size?: number) =>
    api(`agent/_files/${encodeURIComponent(path)}`, { id, size });
  async function upload(fields: Record<string, unknown>) {
    const file = fields.file as File;
    const path = String(fields.path) || file.name;
    // A browser shows a refusal only once it has sent the whole file, so ask first.
    await send(address(path, file.size), { method: "POST" });
    await send(address(path), { method: "PUT", body: file });
    void mutate(() => true);
  }
  const remove = ({ path }: Stored) => (
    <Ask
      button={<button type="button">Delete</button>}
      title="Delete this file?"
      about={path}
      submit="Delete"
      run={() => change(address(path), undefined, "DELETE")}
    />
  );
  const actions = (next: string | null) => (
    <div className="row">
      {after && (
        <button type="button" onClick={() => setAfter(null)}>
          First
        </button>
      )}
      {next && (
        <button type="button" onClick={() => setAfter(next)}>
          More
        </button>
      )}
      <Ask
        button={<button type="button">Upload</button>}
        title="Upload a file"
        about="It replaces any file that has the same path."
        submit="Upload"
        run={upload}
      >
        <input name="file" type="file" aria-label="File" required />
        <input name="path" aria-label="Path" placeholder="Path (by default its name)" />
      </Ask>
    </div>
  );
  return (
    <Live<Page> url={api("agent/_files/", { id, after, limit: PAGE_FILES })} list>
      {({ files, next }) => (
        <Card title="Files" actions={actions(next)} flush>
          <Table
            label="Files"
            rows={files}
            idOf={(file) => file.path}
            empty={<Empty title="No files" />}
            columns={[
              [
                "Path",
                ({ path }) => (
                  <a href={address(path)} download>
                    {path}
                  </a>
                ),
                "wide",
              ],
              ["Type", ({ media_type }) => media_type, "muted"],
              ["Bytes", ({ size }) => size.toLocaleString("en"), "number"],
              ["Modified", ({ modified }) => <Time at={modified} />],
              ["Action", remove, "number"],
            ]}
          />
        </Card>
      )}
    </Live>
  );
}
