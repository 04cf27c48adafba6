import * as RadixTabs from "@radix-ui/react-tabs";
import { CircleAlert, SunMoon } from "lucide-react";
import { Activity, Fragment, type ReactNode, useState } from "react";
import { useClock } from "./clock";
import { ago } from "./format";

export type Tone = "good" | "bad" | "warn" | "info" | "plain";

const TONES: [Tone, RegExp][] = [
  ["good", /^(ok|done|complete|awake|alive|ready|resolved|approved|delivered|connected)$/],
  ["bad", /^(error|failed|refused|timed_out|dead|declined|denied)$/],
  ["warn", /^(waiting|retrying|paused|warning|authenticating|reconnecting|needs )/],
  ["info", /^(running|cached|open|escalated|shipped|connecting|looking )/],
];

export function toneOf(status: string): Tone {
  return TONES.find(([, words]) => words.test(status))?.[0] ?? "plain";
}

export function Status({ of }: { of: string }) {
  return <span className={`badge ${toneOf(of)}`}>{of.replaceAll("_", " ")}</span>;
}

export function Problem({ error }: { error: unknown }) {
  if (!error) return null;
  return (
    <div role="alert" className="notice bad">
      <CircleAlert />
      <span className="text">{error instanceof Error ? error.message : String(error)}</span>
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

type CardProps = { title?: ReactNode; actions?: ReactNode; flush?: boolean; children: ReactNode };

export function Card({ title, actions, flush, children }: CardProps) {
  return (
    <section className="card">
      {title && (
        <header className="row">
          <h2 className="grow">{title}</h2>
          {actions}
        </header>
      )}
      {flush ? children : <div className="body stack">{children}</div>}
    </section>
  );
}

export function Field(props: { label: ReactNode; hint?: string; children: ReactNode }) {
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: the child is the control
    <label className="field">
      <span>{props.label}</span>
      {props.children}
      {props.hint && <span className="muted small">{props.hint}</span>}
    </label>
  );
}

/** Those with no value are left out. */
export function Facts({ of }: { of: Record<string, ReactNode> }) {
  const known = Object.entries(of).filter(([, value]) => value || value === 0);
  return (
    <dl className="facts">
      {known.map(([name, value]) => (
        <Fragment key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

type TabsProps = {
  label: string;
  tabs: Record<string, ReactNode>;
  current?: string;
  choose: (name: string) => void;
};

/** A tab that has been opened keeps its input and results while another is shown. */
export function Tabs({ label, tabs, current, choose }: TabsProps) {
  const names = Object.keys(tabs).filter((name) => tabs[name]);
  const shown = names.find((name) => name === current) ?? names[0];
  const [opened, setOpened] = useState([shown]);
  if (!opened.includes(shown)) setOpened([...opened, shown]);
  // Radix makes ids of the values, and an id may have no spaces.
  const encoded = encodeURIComponent;
  return (
    <RadixTabs.Root
      className="stack"
      value={encoded(shown ?? "")}
      onValueChange={(value) => choose(decodeURIComponent(value))}
    >
      <RadixTabs.List className="tabs" aria-label={label}>
        {names.map((name) => (
          <RadixTabs.Trigger key={name} value={encoded(name)}>
            {name}
          </RadixTabs.Trigger>
        ))}
      </RadixTabs.List>
      {names.map((name) => (
        <Activity key={name} mode={name === shown ? "visible" : "hidden"}>
          <RadixTabs.Content forceMount value={encoded(name)}>
            {opened.includes(name) && tabs[name]}
          </RadixTabs.Content>
        </Activity>
      ))}
    </RadixTabs.Root>
  );
}

/** `at` is an ISO date, or seconds since 1970. */
export function Time({ at }: { at: string | number }) {
  const date = new Date(typeof at === "number" ? at * 1000 : at);
  const text = useClock(() => ago(date));
  return (
    <time className="nowrap" dateTime={date.toISOString()} title={date.toLocaleString()}>
      {text}
    </time>
  );
}

export function Logo() {
  return <img src="./icon.svg" alt="" width={26} height={26} />;
}

const page = document.documentElement;
page.dataset.theme = localStorage.getItem("theme") ?? "system";

export function ThemeButton() {
  function toggle() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = system === "dark" ? "light" : "dark";
    page.dataset.theme = page.dataset.theme === other ? "system" : other;
    localStorage.setItem("theme", page.dataset.theme);
  }
  return (
    <button type="button" className="quiet icon" aria-label="Light or dark" onClick={toggle}>
      <SunMoon />
    </button>
  );
}
