import { Action, Ask } from "../ui/actions";
import { Empty, Time } from "../ui/basics";
import { exactDuration } from "../ui/format";
import { change } from "../ui/http";
import { AgentList } from "./AgentList";
import { type AgentDetail, api, type Job, type WaitingJob } from "./api";
import { AgentLink, ErrorText } from "./parts";

function repeats({ cron, timezone, every }: WaitingJob) {
  if (cron) return `${cron} (${timezone ?? "UTC"})`;
  return every ? `every ${exactDuration(every)}` : "no";
}

export function Jobs({ agent }: { agent: AgentDetail }) {
  const { id } = agent;
  const remove = (job: Job, verb: string, about: string) => (
    <Ask
      button={<button type="button">{verb}</button>}
      title={`${verb} this call of ${job.method}?`}
      about={about}
      submit={`${verb} the job`}
      run={() => change(api("agent/job", { id, job: job.id }), undefined, "DELETE")}
    />
  );
  const retry = (job: Job) => change(api("agent/job/retry", { id, job: job.id }));
  function call({ method, args, kwargs }: Job) {
    const named = Object.entries(kwargs).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    const text = `${method}(${[...args.map((each) => JSON.stringify(each)), ...named].join(", ")})`;
    return (
      <code className="clip" title={text}>
        {text}
      </code>
    );
  }
  return (
    <div className="stack">
      <AgentList
        agent={agent}
        list="jobs"
        title="Schedules and queue"
        empty={<Empty title="Nothing is scheduled" />}
        columns={[
          ["Call", call],
          ["Due", ({ due }) => <Time at={due} />],
          ["Repeats", repeats, "nowrap"],
          ["From", ({ origin }) => origin, "muted"],
          [
            "Action",
            (job) => remove(job, "Cancel", "It is deleted, and does not run again."),
            "number",
          ],
        ]}
      />
      <AgentList
        agent={agent}
        list="failed_jobs"
        title="Failed jobs"
        empty={<Empty title="No job has failed" />}
        columns={[
          ["Call", call],
          ["Error", ({ error }) => <ErrorText text={error} />, "wide"],
          ["Failed", ({ failed_at }) => <Time at={failed_at} />],
          ["Attempts", ({ attempts }) => attempts, "number"],
          [
            "Actions",
            (job) => (
              <>
                <Action run={() => retry(job)}>Retry</Action>{" "}
                {remove(job, "Remove", "It is deleted, and can no longer be retried.")}
              </>
            ),
            "number",
          ],
        ]}
      />
    </div>
  );
}

export function StuckSends({ agent }: { agent: AgentDetail }) {
  const { id } = agent;
  return (
    <AgentList
      agent={agent}
      list="stuck_sends"
      title="Stuck sends"
      empty={null}
      columns={[
        ["To", ({ target }) => <AgentLink id={target} />],
        ["Error", ({ error }) => <ErrorText text={error} />, "wide"],
        ["Attempts", ({ attempts }) => attempts, "number"],
        ["Next try", ({ retry_at }) => <Time at={retry_at} />],
        [
          "Action",
          (send) => (
            <Ask
              button={<button type="button">Cancel</button>}
              title={`Cancel the sends to ${send.target}?`}
              about="All of this agent's messages that wait for that receiver are deleted."
              submit="Delete them"
              run={() => change(api("agent/job", { id, job: send.id }), undefined, "DELETE")}
            />
          ),
          "number",
        ],
      ]}
    />
  );
}
