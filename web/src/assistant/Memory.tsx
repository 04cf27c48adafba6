import { Pencil, Trash2 } from "lucide-react";
import useSWR from "swr";
import type { ChatAgent } from "../chat/exchange";
import { Ask, Form } from "../ui/actions";
import { Empty, Field, Problem } from "../ui/basics";
import { IconButton } from "../ui/IconButton";
import { requireConnection } from "../ui/offline";

type Note = { id: string; text: string };

const REFRESH_MILLISECONDS = 2000;
const LONGEST = 500;

export function Memory({ home }: { home: ChatAgent }) {
  const list = () => home.call("list_memories") as Promise<Note[]>;
  const { data, error, mutate } = useSWR("memories", list, {
    refreshInterval: REFRESH_MILLISECONDS,
  });
  async function change(method: string, ...args: unknown[]) {
    requireConnection(home);
    await home.call(method, args).finally(mutate);
  }
  return (
    <aside className="panel" aria-label="Memory">
      <section className="stack">
        <div>
          <h2>Memory</h2>
          <p className="muted small">The assistant knows these in every chat of yours.</p>
        </div>
        <Form inline submit="Add" run={({ text }) => change("add_memory", text)}>
          <input
            className="grow"
            name="text"
            aria-label="New memory"
            placeholder="Something to remember"
            required
            maxLength={LONGEST}
          />
        </Form>
        <Problem error={error} />
        {data?.length === 0 && (
          <Empty title="Nothing yet">Ask the assistant to remember something.</Empty>
        )}
        <ul className="files">
          {data?.map(({ id, text }) => (
            <li key={id}>
              <span className="grow text">{text}</span>
              <Ask
                button={<IconButton icon={Pencil} label={`Edit ${text}`} />}
                title="Edit this memory"
                about="Every chat gets the new words with its next answer."
                submit="Save"
                run={(fields) => change("edit_memory", id, fields.text)}
              >
                <Field label="Text">
                  <textarea name="text" rows={3} required maxLength={LONGEST} defaultValue={text} />
                </Field>
              </Ask>
              <Ask
                button={<IconButton icon={Trash2} label={`Forget ${text}`} />}
                title="Forget this?"
                about={text}
                submit="Forget"
                run={() => change("delete_memory", id)}
              />
            </li>
          ))}
        </ul>
      </section>
    </aside>
  );
}
