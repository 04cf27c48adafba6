import type { ReactNode } from "react";

export type Column<Row> = [heading: string, cell: (row: Row) => ReactNode, className?: string];

type Props<Row> = {
  label: string;
  rows: Row[];
  columns: Column<Row>[];
  empty: ReactNode;
  /** Needed where rows have buttons, so that a live update cannot put another row under one. */
  idOf?: (row: Row) => string;
  /** On a phone a row's cells wrap like words, so that a wide one is not off the screen. */
  flows?: boolean;
};

export function Table<Row>({ label, rows, columns, empty, idOf, flows }: Props<Row>) {
  if (!rows.length) return empty;
  return (
    <section className="scroll" aria-label={label} tabIndex={0}>
      <table className={flows ? "flows" : undefined}>
        <thead>
          <tr>
            {columns.map(([heading, , className], at) => (
              <th key={at} className={className === "number" ? className : undefined}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={idOf?.(row) ?? index}>
              {columns.map(([, cell, className], at) => (
                <td key={at} className={className}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}
