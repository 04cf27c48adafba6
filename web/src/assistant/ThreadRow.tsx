import { GitFork, Pencil, Trash2 } from "lucide-react";
import { Ask, useAction } from "../ui/actions";
import { Field, Problem } from "../ui/basics";
import { IconButton } from "../ui/IconButton";
import { linkTo, usePlace } from "./place";
import { type Thread, type Threads, titleOf } from "./useThreads";

type Props = { thread: Thread; threads: Threads; onOpen: () => void };

export function ThreadRow({ thread, threads, onOpen }: Props) {
  const [{ id }, title] = [thread, titleOf(thread)];
  const isOpen = usePlace().threadId === id;
  const forking = useAction();
  async function remove() {
    await threads.remove(id);
    if (isOpen) location.replace("#/");
  }
  return (
    <li>
      <a
        href={linkTo(id)}
        aria-current={isOpen ? "page" : undefined}
        title={title}
        onClick={onOpen}
      >
        <span className="clip">{title}</span>
      </a>
      <div className="thread-actions">
        <Ask
          button={<IconButton icon={Pencil} label={`Rename ${title}`} />}
          title="Rename this chat"
          about="A search finds it by its name too."
          submit="Rename"
          run={({ name = "" }) => threads.rename(id, name)}
        >
          <Field label="Name">
            <input name="name" required maxLength={200} defaultValue={thread.title} />
          </Field>
        </Ask>
        <IconButton
          icon={GitFork}
          label={`Fork ${title}`}
          aria-disabled={forking.busy}
          onClick={() => forking.run(() => threads.fork(id).then(onOpen))}
        />
        <Ask
          button={<IconButton icon={Trash2} label={`Delete ${title}`} />}
          title="Delete this chat?"
          about={`The messages and files of “${title}” are deleted.`}
          submit="Delete"
          run={remove}
        />
      </div>
      <Problem error={forking.error} />
    </li>
  );
}
