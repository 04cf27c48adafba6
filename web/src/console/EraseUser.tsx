import { useState } from "react";
import { Ask } from "../ui/actions";
import { Field } from "../ui/basics";
import { change, useLive } from "../ui/http";
import { api } from "./api";

type Erasure = { id: string; finished: string | null; problem: string; notes: string[] };

export function EraseUser() {
  const [id, setId] = useState<string>();
  const erasure = useLive<Erasure>(id ? api(`erasures/${id}`) : null).data;
  async function erase({ user, again }: Record<string, string>) {
    if (user !== again) throw new Error("The two ids differ, so nothing was erased.");
    setId((await change<Erasure>(api("user/erase", { id: user }))).id);
  }
  return (
    <>
      {erasure && (
        <span role="status" className="muted">
          {erasure.finished
            ? ["The user is erased.", ...erasure.notes].join(" ")
            : `The erasure has begun, and ends by itself. ${erasure.problem}`}
        </span>
      )}
      <Ask
        button={<button type="button">Erase a user</button>}
        title="Erase a user?"
        about="Their agents, runs, files, history, records and sessions are deleted. No restore can undo this."
        submit="Erase"
        run={erase}
      >
        <Field label="User id">
          <input name="user" required autoComplete="off" />
        </Field>
        <Field label="The same again">
          <input name="again" required autoComplete="off" />
        </Field>
      </Ask>
    </>
  );
}
