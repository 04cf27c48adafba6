import { X } from "lucide-react";
import type { ReactNode } from "react";
import { Empty, Problem } from "../ui/basics";
import { useLive } from "../ui/http";
import { RUN_PREFIX, to } from "./api";
import { usePlace } from "./place";

/** Shows what a URL gives, as it changes. After an error it keeps the last answer in view. */
export function Live<T>(props: {
  url: string;
  list?: boolean;
  milliseconds?: number;
  children: (data: T) => ReactNode;
}) {
  const { data, error } = useLive<T>(props.url, {
    keepPreviousData: props.list,
    milliseconds: props.milliseconds,
  });
  return (
    <>
      <Problem error={error} />
      {data === undefined ? !error && <Empty title="Loading…" /> : props.children(data)}
    </>
  );
}

export function Search({ name, label }: { name: string; label: string }) {
  const { query, filter } = usePlace();
  return (
    <input
      type="search"
      className="grow"
      aria-label={label}
      placeholder={label}
      value={query[name] ?? ""}
      onChange={(event) => filter({ [name]: event.target.value })}
    />
  );
}

/** `any` names the choice that is no filter. */
export function Choice(props: { name: string; label: string; any: string; options: string[] }) {
  const { query, filter } = usePlace();
  return (
    <select
      aria-label={props.label}
      value={query[props.name] ?? ""}
      onChange={(event) => filter({ [props.name]: event.target.value })}
    >
      <option value="">{props.any}</option>
      {props.options.map((option) => (
        <option key={option}>{option}</option>
      ))}
    </select>
  );
}

/** A filter that a link has set. It shows only while it applies. */
export function Applied({ name, label }: { name: string; label: string }) {
  const { query, filter } = usePlace();
  return (
    query[name] && (
      <button type="button" title="Remove this filter" onClick={() => filter({ [name]: "" })}>
        <span className="clip">
          {label}: {query[name]}
        </span>
        <X />
      </button>
    )
  );
}

/** An ISO date, or seconds since 1970, as the date and time where the reader is. */
export const stamp = (at: string | number) =>
  new Date(typeof at === "number" ? at * 1000 : at).toLocaleString("sv");

export const AgentLink = ({ id }: { id: string }) =>
  id.startsWith(RUN_PREFIX) ? (
    <RunLink id={id.slice(RUN_PREFIX.length)} />
  ) : (
    <a href={to("agents", { id })}>{id}</a>
  );

/** Buttons that lead to what an agent or a run has left in the other pages. */
export const Related = ({ agent }: { agent: string }) =>
  Object.entries({
    Logs: to("logs", { agent }),
    Traces: to("traces", { agent }),
    Requests: to("gateway", { agent, period: "Last 30 days" }),
  }).map(([name, href]) => (
    <a key={name} className="button" href={href}>
      {name}
    </a>
  ));

export const RunLink = ({ id }: { id: string }) => (
  <a className="mono" href={to("workflows", { id })}>
    {id}
  </a>
);

/** Text in which the id of an unexpected error is a link to its traceback. */
export function ErrorText({ text }: { text: string }) {
  const pieces = text.split(/(?<=\(id )([0-9a-f]{12})(?=\))/);
  return (
    <span className="text">
      {pieces.map((piece, at) =>
        at % 2 ? (
          <a key={at} href={to("logs", { error: piece })}>
            {piece}
          </a>
        ) : (
          piece
        ),
      )}
    </span>
  );
}
