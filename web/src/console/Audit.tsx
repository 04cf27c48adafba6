import { Card, Empty } from "../ui/basics";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { api } from "./api";
import { ExportCsv } from "./ExportCsv";
import { allPages, Pages } from "./paging";
import { Choice, Live, stamp } from "./parts";
import { usePlace } from "./place";

const EXPORTED = ["user", "address", "action", "detail"] as const;
const [PAGE_ROWS, EXPORT_ROWS] = [100, 1000];

type Entry = Record<(typeof EXPORTED)[number], string | null> & { id: string; time: number };

const after = (size: number) => (entries: Entry[]) => entries[size - 1]?.id ?? null;

export function Audit() {
  const { kind = "changes", from } = usePlace().query;
  async function rows() {
    const pages = await allPages(
      (before) => api("audit", { kind, before, limit: EXPORT_ROWS }),
      after(EXPORT_ROWS),
    );
    return pages
      .flat()
      .map((entry) => [
        new Date(entry.time * 1000).toISOString(),
        ...EXPORTED.map((name) => entry[name]),
      ]);
  }
  return (
    <>
      <Heading
        title="Audit log"
        about="What admins did, who signed in and who was refused. Newest first."
      >
        <Choice
          name="kind"
          label="Kind"
          any="changes"
          options={["reads", "refusals", "sign-ins"]}
        />
      </Heading>
      <Live<Entry[]> url={api("audit", { kind, before: from, limit: PAGE_ROWS })}>
        {(entries) => (
          <>
            <Card flush>
              <Table
                label="Audit log"
                flows
                rows={entries}
                idOf={(entry) => entry.id}
                empty={<Empty title={from ? "There are no older entries" : "No entries yet"} />}
                columns={[
                  ["Time", ({ time }) => stamp(time), "mono muted nowrap"],
                  ["User", ({ user }) => user],
                  ["Address", ({ address }) => address, "mono muted nowrap"],
                  [
                    "Action",
                    ({ action, detail }) => (
                      <>
                        <div className="text">{detail}</div>
                        <div className={detail ? "text muted" : "text"}>{action}</div>
                      </>
                    ),
                    "mono wide",
                  ],
                ]}
              />
            </Card>
            <Pages next={after(PAGE_ROWS)(entries)}>
              <ExportCsv name={`audit-${kind}`} columns={["time", ...EXPORTED]} rows={rows} />
            </Pages>
          </>
        )}
      </Live>
    </>
  );
}
