import type { useAgent } from "agents/react";
import { type ReactNode, useEffect, useState } from "react";
import useSWR from "swr";
import { Action, Decide, Form } from "../ui/actions";
import { Field, Status } from "../ui/basics";

export type Agent<S> = Pick<
  ReturnType<typeof useAgent<unknown>>,
  "call" | "send" | "addEventListener" | "removeEventListener"
> & {
  state?: S;
  setState: (state: S) => void;
};
type Props<S> = { agent: Agent<S> };

function Figures({ of }: { of: Record<string, ReactNode> }) {
  return (
    <div className="figures">
      {Object.entries(of).map(([name, value]) => (
        <label key={name}>
          <span className="muted">{name}</span>
          <output>{value ?? "–"}</output>
        </label>
      ))}
    </div>
  );
}

function Entry(props: { label: string; submit: string; run: (text: string) => unknown }) {
  return (
    <Form inline submit={props.submit} run={({ text = "" }) => props.run(text)}>
      <input
        className="grow"
        name="text"
        required
        autoComplete="off"
        aria-label={props.label}
        placeholder={props.label}
      />
    </Form>
  );
}

export function State({ agent }: Props<{ count: number; note: string }>) {
  const { count = 0, note = "" } = agent.state ?? {};
  return (
    <>
      <Figures of={{ Count: agent.state?.count }} />
      <div className="row">
        <Action repeats className="primary" run={() => agent.call("increment", [1])}>
          Add one
        </Action>
        <Action repeats run={() => agent.call("increment", [-1])}>
          Take one
        </Action>
      </div>
      <Field label="Note" hint="The page writes this itself, with setState.">
        <input
          maxLength={200}
          value={note}
          onChange={(event) => agent.setState({ count, note: event.target.value })}
        />
      </Field>
    </>
  );
}

export function Connections({ agent }: Props<{ online: string[] }>) {
  const [heard, setHeard] = useState<{ from: string; text: string }[]>([]);
  useEffect(() => {
    function listen({ data }: MessageEvent) {
      const frame = JSON.parse(data);
      if ("from" in frame) setHeard((old) => [frame, ...old].slice(0, 8));
    }
    agent.addEventListener("message", listen);
    return () => agent.removeEventListener("message", listen);
  }, [agent]);
  return (
    <>
      <Figures of={{ "Tabs open": agent.state?.online.length }} />
      <Entry label="Say something to every tab" submit="Send" run={(text) => agent.send(text)} />
      <ul className="items flat">
        {heard.map(({ from, text }, at) => (
          <li key={at}>
            <code className="chip">{from}</code> {text}
          </li>
        ))}
      </ul>
    </>
  );
}

export function Calls({ agent }: Props<{ balance: number }>) {
  return (
    <>
      <Figures of={{ Balance: agent.state?.balance }} />
      <div className="row">
        <Action className="primary" run={() => agent.call("deposit", [50])}>
          Deposit 50
        </Action>
        <Action run={() => agent.call("withdraw", [80])}>Withdraw 80</Action>
        <Action run={() => agent.call("deposit", ["a lot"])}>Deposit “a lot”</Action>
      </div>
    </>
  );
}

export function Streaming({ agent }: Props<{ words: number }>) {
  const [words, setWords] = useState<unknown[]>([]);
  function recite() {
    setWords([]);
    return agent.call("recite", [], {
      stream: { onChunk: (word) => setWords((old) => [...old, word]) },
    });
  }
  return (
    <>
      <Figures of={{ "Words so far": agent.state?.words }} />
      <div className="row">
        <Action className="primary" run={recite}>
          Stream
        </Action>
      </div>
      {words.length > 0 && <p>{words.join(" ")}</p>}
    </>
  );
}

export function Sql({ agent }: Props<never>) {
  const notes = useSWR("notes", () => agent.call<{ id: number; text: string }[]>("notes"));
  const write = (method: string, argument: unknown) =>
    agent.call(method, [argument]).then(() => notes.mutate());
  return (
    <>
      <Entry label="A note to keep" submit="Insert" run={(text) => write("add", text)} />
      <ul className="items flat">
        {notes.data?.map(({ id, text }) => (
          <li key={id} className="row">
            <code className="chip">{id}</code>
            <span className="grow">{text}</span>
            <Action run={() => write("remove", id)}>Delete</Action>
          </li>
        ))}
      </ul>
    </>
  );
}

export function Schedules({ agent }: Props<{ alarms: number; ticks: number; ticking: boolean }>) {
  const { alarms, ticks, ticking } = agent.state ?? {};
  return (
    <>
      <Figures of={{ "Alarms rung": alarms, Ticks: ticks }} />
      <div className="row">
        <Action className="primary" run={() => agent.call("set_alarm", [3])}>
          Ring in 3 seconds
        </Action>
        <Action run={() => agent.call("set_ticking", [!ticking])}>
          {ticking ? "Stop ticking" : "Tick every second"}
        </Action>
      </div>
    </>
  );
}

export function Sleep({ agent }: Props<{ awake: boolean; wakings: number }>) {
  return (
    <>
      <Figures
        of={{ Now: agent.state?.awake ? "Awake" : "Asleep", Wakings: agent.state?.wakings }}
      />
      <div className="row">
        <Action className="primary" run={() => agent.call("poke")}>
          Poke it
        </Action>
      </div>
    </>
  );
}

const newest = <T,>(runs: Record<string, T> = {}) => Object.entries(runs).reverse().slice(0, 5);

export function Workflow({ agent }: Props<{ runs: Record<string, string> }>) {
  return (
    <>
      <div className="row">
        <Action className="primary" run={() => agent.call("order")}>
          Place an order
        </Action>
      </div>
      <ul className="items flat">
        {newest(agent.state?.runs).map(([id, status]) => (
          <li key={id} className="row">
            <a className="grow mono" href={`/_roost/#/workflows?id=${id}`}>
              {id}
            </a>
            <Status of={status} />
          </li>
        ))}
      </ul>
    </>
  );
}

export function Approval({
  agent,
}: Props<{ claims: Record<string, { purpose: string; status: string }> }>) {
  return (
    <>
      <Entry
        label="What the expense is for"
        submit="Claim"
        run={(text) => agent.call("claim", [text])}
      />
      <ul className="items flat">
        {newest(agent.state?.claims).map(([id, { purpose, status }]) => (
          <li key={id} className="stack tight">
            <div className="row">
              <span className="grow">{purpose}</span>
              <Status of={status} />
            </div>
            {status === "waiting" && (
              <Decide decide={(...verdict) => agent.call("decide", [id, ...verdict])} />
            )}
          </li>
        ))}
      </ul>
    </>
  );
}
