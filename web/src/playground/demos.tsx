import { type ReactNode, useEffect, useState } from "react";
import useSWR from "swr";
import { Action, Decide, Form, useAction } from "../ui/actions";
import { inApp } from "../ui/base";
import { Field, Problem, Status } from "../ui/basics";
import { requireConnection, type Socket } from "../ui/offline";

export type Call = <T>(
  method: string,
  args?: unknown[],
  options?: { stream: { onChunk: (chunk: unknown) => void } },
) => Promise<T>;

export type Props<S> = {
  state?: S;
  call: Call;
  socket: Socket & { send: (text: string) => unknown };
};

/** The first is the main one. They share one error, which the next click on any of them clears. */
function Buttons({ of, repeats }: { of: Record<string, () => unknown>; repeats?: boolean }) {
  const { busy, error, run } = useAction({ repeats });
  return (
    <div className="row">
      {Object.entries(of).map(([label, work], at) => (
        <button
          key={at}
          type="button"
          className={at ? undefined : "primary"}
          aria-disabled={busy}
          data-repeats={repeats}
          onClick={() => run(work)}
        >
          {label}
        </button>
      ))}
      <Problem error={error} />
    </div>
  );
}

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

export function State({ state, call }: Props<{ count: number; note: string }>) {
  // What is typed is shown until the agent has stored it, or an earlier key's echo would undo it.
  const [typed, setTyped] = useState<string>();
  const saving = useAction({ repeats: true });
  async function save(note: string) {
    setTyped(note);
    await call("set_note", [note]);
    setTyped((latest) => (latest === note ? undefined : latest));
  }
  return (
    <>
      <Figures of={{ Count: state?.count }} />
      <Buttons
        repeats
        of={{ "Add one": () => call("increment", [1]), "Take one": () => call("increment", [-1]) }}
      />
      <Field label="Note" hint="Each key calls set_note, which leaves the count alone.">
        <input
          maxLength={200}
          value={typed ?? state?.note ?? ""}
          onChange={(event) => saving.run(() => save(event.target.value))}
        />
      </Field>
      <Problem error={saving.error} />
    </>
  );
}

export function Connections({ state, socket }: Props<{ online: string[] }>) {
  const [heard, setHeard] = useState<{ from: string; text: string }[]>([]);
  useEffect(() => {
    function listen({ data }: MessageEvent) {
      const frame = JSON.parse(data);
      if ("from" in frame) setHeard((old) => [frame, ...old].slice(0, 8));
    }
    socket.addEventListener("message", listen);
    return () => socket.removeEventListener("message", listen);
  }, [socket]);
  function say(text: string) {
    requireConnection(socket);
    socket.send(text);
  }
  return (
    <>
      <Figures of={{ "Tabs open": state?.online.length }} />
      <Entry label="Say something to every tab" submit="Send" run={say} />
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

export function Calls({ state, call }: Props<{ balance: number }>) {
  return (
    <>
      <Figures of={{ Balance: state?.balance }} />
      <Buttons
        of={{
          "Deposit 50": () => call("deposit", [50]),
          "Withdraw 80": () => call("withdraw", [80]),
          "Deposit “a lot”": () => call("deposit", ["a lot"]),
        }}
      />
    </>
  );
}

export function Streaming({ state, call }: Props<{ words: number }>) {
  const [words, setWords] = useState<unknown[]>([]);
  function recite() {
    setWords([]);
    return call("recite", [], {
      stream: { onChunk: (word) => setWords((old) => [...old, word]) },
    });
  }
  return (
    <>
      <Figures of={{ "Words so far": state?.words }} />
      <Buttons of={{ Stream: recite }} />
      {words.length > 0 && <p>{words.join(" ")}</p>}
    </>
  );
}

export function Sql({ call }: Props<unknown>) {
  const notes = useSWR("notes", () => call<{ id: number; text: string }[]>("notes"));
  const write = (method: string, argument: unknown) =>
    call(method, [argument]).then(() => notes.mutate());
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

export function Schedules({
  state,
  call,
}: Props<{ alarms: number; ticks: number; ticking: boolean }>) {
  const { alarms, ticks, ticking } = state ?? {};
  return (
    <>
      <Figures of={{ "Alarms rung": alarms, Ticks: ticks }} />
      <Buttons
        of={{
          "Ring in 3 seconds": () => call("set_alarm", [3]),
          [ticking ? "Stop ticking" : "Tick every second"]: () => call("set_ticking", [!ticking]),
        }}
      />
    </>
  );
}

export function Sleep({ state, call }: Props<{ awake: boolean; wakings: number }>) {
  return (
    <>
      <Figures of={{ Now: state?.awake ? "Awake" : "Asleep", Wakings: state?.wakings }} />
      <Buttons of={{ "Poke it": () => call("poke") }} />
    </>
  );
}

/** The five newest, and any older ones that `stay`. */
const newest = <T,>(runs: Record<string, T> = {}, stay?: (run: T) => boolean) =>
  Object.entries(runs)
    .reverse()
    .filter(([, run], at) => at < 5 || stay?.(run));

export function Workflow({ state, call }: Props<{ runs: Record<string, string> }>) {
  return (
    <>
      <Buttons of={{ "Place an order": () => call("order") }} />
      <ul className="items flat">
        {newest(state?.runs).map(([id, status]) => (
          <li key={id} className="row">
            <a className="grow mono" href={inApp(`/_roost/#/workflows?id=${id}`)}>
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
  state,
  call,
}: Props<{ claims: Record<string, { purpose: string; status: string }> }>) {
  return (
    <>
      <Entry label="What the expense is for" submit="Claim" run={(text) => call("claim", [text])} />
      <ul className="items flat">
        {newest(state?.claims, ({ status }) => status === "waiting").map(
          ([id, { purpose, status }]) => (
            <li key={id} className="stack tight">
              <div className="row">
                <span className="grow">{purpose}</span>
                <Status of={status} />
              </div>
              {status === "waiting" && (
                <Decide decide={(...verdict) => call("decide", [id, ...verdict])} />
              )}
            </li>
          ),
        )}
      </ul>
    </>
  );
}
