import { Ask } from "../ui/actions";
import { Card, Empty, Field, Status, Time } from "../ui/basics";
import { change, useLive } from "../ui/http";
import { Heading } from "../ui/Shell";
import { Table } from "../ui/Table";
import { api, type Run, to } from "./api";
import { Pages } from "./paging";
import { AgentLink, Choice, Live, RunLink } from "./parts";
import { usePlace } from "./place";
import { jsonIn, WorkflowRun } from "./WorkflowRun";

const STATES = ["running", "waiting", "paused", "complete", "failed", "cancelled"];

export function Workflows() {
  const { id, workflow, state, from } = usePlace().query;
  const known = useLive<{ kind: string; parameters: string[] }[]>(api("workflows")).data ?? [];
  if (id) return <WorkflowRun id={id} />;
  async function start({ workflow, kwargs }: Record<string, string>) {
    const body = { workflow, kwargs: jsonIn(kwargs, "The arguments") ?? {} };
    location.assign(to("workflows", { id: (await change<Run>(api("workflows/runs"), body)).id }));
  }
  const empty =
    workflow || state ? (
      <Empty title="No run matches" />
    ) : (
      <Empty title="No runs yet">
        An agent starts one with <code>self.start_workflow()</code>.
      </Empty>
    );
  return (
    <>
      <Heading title="Workflows" about="Durable runs, newest first.">
        <Choice
          name="workflow"
          label="Workflow"
          any="All workflows"
          options={known.map(({ kind }) => kind)}
        />
        <Choice name="state" label="State" any="All states" options={STATES} />
        {known.length > 0 && (
          <Ask
            button={
              <button type="button" className="primary">
                Start a run
              </button>
            }
            title="Start a run"
            about="It reports to no agent."
            submit="Start"
            run={start}
          >
            <Field label="Workflow">
              <select name="workflow">
                {known.map(({ kind, parameters }) => (
                  <option key={kind} value={kind}>
                    {kind}({parameters.join(", ")})
                  </option>
                ))}
              </select>
            </Field>
            <Field label="Arguments" hint="By name, as a JSON object.">
              <textarea name="kwargs" className="mono" placeholder="{}" />
            </Field>
          </Ask>
        )}
      </Heading>
      <Live<{ runs: Run[]; next: string | null }>
        list
        url={api("workflows/runs", { workflow, state, after: from })}
      >
        {({ runs, next }) => (
          <>
            <Card flush>
              <Table
                label="Runs"
                rows={runs}
                idOf={(run) => run.id}
                empty={empty}
                columns={[
                  ["Run", ({ id }) => <RunLink id={id} />, "nowrap"],
                  ["Workflow", (run) => run.workflow, "nowrap"],
                  ["State", (run) => <Status of={run.state} />],
                  ["Waits for", (run) => run.waiting_for.join(", "), "muted"],
                  ["Agent", ({ agent }) => agent && <AgentLink id={agent} />, "nowrap"],
                  ["Started", ({ created }) => <Time at={created} />, "number"],
                ]}
              />
            </Card>
            <Pages next={next} />
          </>
        )}
      </Live>
    </>
  );
}
