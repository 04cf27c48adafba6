import { Download } from "lucide-react";
import Papa from "papaparse";
import { Action } from "../ui/actions";
import { asText } from "../ui/format";

// A spreadsheet takes these for the start of a formula, even after white space.
const FORMULA = /^[\t\r\n]|^\s*[=+\-@＝＋－＠]/;

type Props = {
  name: string;
  columns: readonly string[];
  /** All that the filter matches, and not only the page that is shown. */
  rows: () => unknown[][] | Promise<unknown[][]>;
  label?: string;
};

export function ExportCsv({ name, columns, rows, label = "Export CSV" }: Props) {
  async function save() {
    const cell = (value: unknown) => (value && typeof value === "object" ? asText(value) : value);
    const table = [[...columns], ...(await rows()).map((row) => row.map(cell))];
    const text = Papa.unparse(table, { escapeFormulae: FORMULA, quotes: true });
    // Without the mark, Excel does not read it as UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    const download = `${name.replace(/[^\p{L}\p{N}_.@-]+/gu, "-")}.csv`;
    Object.assign(document.createElement("a"), { href, download }).click();
    URL.revokeObjectURL(href);
  }
  return (
    <Action run={save}>
      <Download /> {label}
    </Action>
  );
}
