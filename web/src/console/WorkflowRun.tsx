import type { Approval } from "../ui/Approvals";
import { Action, Ask, Decide } from "../ui/actions";
import { Card, Empty, Facts, Field, Problem, Status, Time } from "../ui/basics";
import { Value } from "../ui/Code";
import { audience } from "../ui/format";
import { change, parseJson, useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { api, RUN_PREFIX, type RunStatus, type Step } from "./api";
import { AgentLink, ErrorText, Live, Related, RunLink } from "./parts";
import { type Bar, Timeline } from "./Timeline";

type Steer = (action: string, body?: object) => Promise<unknown>;

const ENDED = ["complete", "failed", "cancelled"];
const seconds = (date: string | null) => (date ? Date.parse(date) : Date.now()) / 1000;

export function jsonIn(text: string | undefined, what: string) {
  try {
    return text?.trim() ? parseJson(text) : null;
  } catch {
    throw new Error(`${what} must be JSON.`);
  }
}

export function WorkflowRun({ id }: { id: string }) {
  const path = `workflows/runs/${encodeURIComponent(id)}`;
  const steer: Steer = (action, body) => change(api(`${path}/${action}`), body);
  return (
    <Live<RunStatus> url={api(path)}>
      {(run) => (
        <>
          <Heading
            title={run.workflow}
            about={
              <span className="row">
                <code>{id}</code>
                <Status of={run.state} />
              </span>
            }
          >
            <Related agent={RUN_PREFIX + id} />
            <Controls run={run} steer={steer} />
          </Heading>
          {run.error && (
            <p className="notice bad">
              <ErrorText text={run.error} />
            </p>
          )}
          {run.steps
            .filter(({ kind, state }) => kind === "approval" && state === "waiting")
            .map((step) => (
              <Waiting key={step.name} run={id} step={step} steer={steer} />
            ))}
          <Card title="Steps" flush>
            {run.steps.length ? (
              <Timeline bars={run.steps.map((step) => barOf(step, steer))} />
            ) : (
              <Empty title="No step has begun" />
            )}
          </Card>
          <div className="grid">
            <Card title="Run">
              <Facts
                of={{
                  Started: <Time at={run.created} />,
                  Changed: <Time at={run.updated} />,
                  Agent: run.agent && <AgentLink id={run.agent} />,
                  Parent: run.parent && <RunLink id={run.parent} />,
                  "Asked by": run.requester,
                }}
              />
            </Card>
            <Card title="Input" flush>
              <Value
                of={Object.keys(run.kwargs).length ? { ...run.args, ...run.kwargs } : run.args}
              />
            </Card>
            {run.state === "complete" ? (
              <Card title="Output" flush>
                <Value of={run.output} />
              </Card>
            ) : (
              run.progress !== null && (
                <Card title="Progress" flush>
                  <Value of={run.progress} />
                </Card>
              )
            )}
          </div>
        </>
      )}
    </Live>
  );
}

function Waiting({ run, step: { name, by }, steer }: { run: string; step: Step; steer: Steer }) {
  const { data, error } = useLive<Approval[]>(api("approvals", { run, limit: 1000 }));
  const details = data?.find((each) => each.name === name)?.details;
  return (
    <Card title={`“${name}” waits for ${audience(by ?? "")}`}>
      {details != null && <Value of={details} well />}
      <Problem error={error} />
      <Decide
        decide={(approved, reason) => steer(approved ? "approve" : "reject", { name, reason })}
      />
    </Card>
  );
}

function Controls({ run, steer }: { run: RunStatus; steer: Steer }) {
  if (ENDED.includes(run.state) && !run.resumable) return <Restart steer={steer} />;
  const halted = run.resumable || run.state === "paused";
  return (
    <>
      <Action run={() => steer(halted ? "resume" : "pause")}>{halted ? "Resume" : "Pause"}</Action>
      {!run.resumable && <SendEvent run={run} steer={steer} />}
      <Restart steer={steer} />
      <Ask
        button={
          <button type="button" className="danger">
            Cancel run
          </button>
        }
        title="Cancel this run?"
        about="It stops, and each finished step that has an undo is undone."
        submit="Cancel run"
        run={() => steer("cancel")}
      />
    </>
  );
}

function SendEvent({ run, steer }: { run: RunStatus; steer: Steer }) {
  const events = run.steps.flatMap(({ state, event }) => (state === "waiting" && event) || []);
  const awaited = [...new Set(events)];
  return (
    <Ask
      button={<button type="button">Send an event</button>}
      title="Send an event"
      about="It answers a self.event() of that name."
      submit="Send"
      run={({ name, payload }) =>
        steer("events", { name, payload: jsonIn(payload, "The payload") })
      }
    >
      <Field
        label="Name"
        hint={
          awaited.length
            ? `The run waits for ${awaited.join(", ")}.`
            : "The run waits for no event yet."
        }
      >
        <input name="name" required list="awaited-events" defaultValue={awaited[0]} />
      </Field>
      <datalist id="awaited-events">
        {awaited.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      <Field label="Payload" hint="JSON">
        <textarea name="payload" className="mono" />
      </Field>
    </Ask>
  );
}

function Restart({ steer, from }: { steer: Steer; from?: string }) {
  return (
    <Ask
      button={<button type="button">{from ? "Restart from here" : "Restart"}</button>}
      title={from ? `Restart from “${from}”?` : "Restart this run?"}
      about={from ? "That step and all after it run again." : "Every step runs again."}
      submit="Restart"
      run={() => steer("restart", { from_step: from })}
    />
  );
}

function barOf(step: Step, steer: Steer): Bar {
  const attempts = step.attempts > 1 && `${step.attempts} attempts`;
  return {
    id: step.name,
    name: step.name,
    note: attempts || (step.kind === "step" ? "" : step.kind),
    status: step.state,
    start: seconds(step.started),
    end: seconds(step.ended),
    failures: step.failed_attempts.map((each) => ({
      start: seconds(each.started),
      end: seconds(each.ended),
    })),
    details: (
      <>
        <Facts
          of={{
            Began: new Date(step.started).toLocaleString(),
            Due: step.due && <Time at={step.due} />,
            Run: step.child && <RunLink id={step.child} />,
          }}
        />
        {step.failed_attempts.map(({ ended, error }, at) => (
          <p key={at} className="notice bad">
            <Time at={ended} /> <ErrorText text={error} />
          </p>
        ))}
        {step.error && !step.failed_attempts.length && (
          <p className="notice bad">
            <ErrorText text={step.error} />
          </p>
        )}
        {step.result !== null && <Value of={step.result} well />}
        {step.kind !== "undo" && (
          <div>
            <Restart steer={steer} from={step.name} />
          </div>
        )}
      </>
    ),
  };
}
