// Buttons and forms that do something. `clickGuard.ts` keeps a double click from doing it twice.
import * as Dialog from "@radix-ui/react-dialog";
import { type ReactNode, useRef, useState } from "react";
import { Problem } from "./basics";

/** Runs work for a button or a form, one run at a time unless it `repeats`, and keeps the outcome. */
export function useAction<T>({ repeats = false } = {}) {
  const [state, setState] = useState<{ busy?: boolean; error?: unknown; result?: T }>({});
  const running = useRef(false);
  async function run(work: () => Promise<T> | T) {
    if (running.current) return;
    running.current = !repeats;
    setState({ busy: !repeats });
    try {
      setState({ result: await work() });
    } catch (error) {
      setState({ error });
    } finally {
      running.current = false;
    }
  }
  return { ...state, run };
}

type ActionProps = {
  run: () => unknown;
  /** Every click counts, however fast, as on a counter. */
  repeats?: boolean;
  className?: string;
  children: ReactNode;
};

/** A button for what can be undone. For anything else, use `Ask`. */
export function Action({ run: work, repeats, className, children }: ActionProps) {
  const { busy, error, run } = useAction({ repeats });
  return (
    <>
      <button
        type="button"
        className={className}
        aria-disabled={busy}
        data-repeats={repeats || undefined}
        onClick={() => run(work)}
      >
        {children}
      </button>
      <Problem error={error} />
    </>
  );
}

type FormProps = {
  submit: string;
  /** If it throws, the form shows the error and keeps its input. */
  run: (fields: Record<string, string>) => unknown;
  /** In one line, and emptied after each success. */
  inline?: boolean;
  beside?: ReactNode;
  children?: ReactNode;
};

const fieldsOf = (form: HTMLFormElement) =>
  Object.fromEntries(new FormData(form)) as Record<string, string>;

export function Form({ submit, run, inline, beside, children }: FormProps) {
  const action = useAction();
  async function send(form: HTMLFormElement) {
    const fields = fieldsOf(form);
    await run(fields);
    // What was typed in the meantime stays.
    if (inline && JSON.stringify(fieldsOf(form)) === JSON.stringify(fields)) form.reset();
  }
  return (
    <form
      className={inline ? "row" : "stack"}
      onSubmit={(event) => {
        event.preventDefault();
        event.stopPropagation(); // React would pass it from a dialog to a form around that.
        const form = event.currentTarget;
        void action.run(() => send(form));
      }}
    >
      {children}
      <div className="row">
        <button type="submit" className="primary" aria-disabled={action.busy}>
          {submit}
        </button>
        {beside}
        {action.busy && !inline && (
          <span role="status" className="muted">
            Working…
          </span>
        )}
      </div>
      <Problem error={action.error} />
    </form>
  );
}

type AskProps = Omit<FormProps, "inline" | "beside"> & {
  title: string;
  about: string;
  /** What opens the dialog. Without it, the dialog is open from the start. */
  button?: ReactNode;
  onClose?: () => void;
};

/** A form in a dialog: for what needs input, or cannot be undone. */
export function Ask({ button, title, about, run, onClose, ...form }: AskProps) {
  const [open, setOpen] = useState(!button);
  const [error, setError] = useState<unknown>();
  const close = useRef<HTMLButtonElement>(null);
  function show(shown: boolean) {
    setOpen(shown);
    setError(undefined);
    if (!shown) onClose?.();
  }
  async function send(fields: Record<string, string>) {
    try {
      await run(fields);
      show(false);
    } catch (error) {
      setError(error); // The dialog may have been closed in the meantime.
      throw error;
    }
  }
  return (
    <Dialog.Root open={open} onOpenChange={show}>
      {button && <Dialog.Trigger asChild>{button}</Dialog.Trigger>}
      <Problem error={!open && error} />
      <Dialog.Portal>
        <Dialog.Overlay className="overlay">
          <Dialog.Content
            className="card dialog stack"
            // A stray click must not lose the input, nor a stray Enter answer yes.
            onInteractOutside={(event) => form.children && event.preventDefault()}
            onOpenAutoFocus={(event) => {
              if (form.children) return;
              event.preventDefault();
              close.current?.focus();
            }}
          >
            <div className="stack tight">
              <Dialog.Title>{title}</Dialog.Title>
              <Dialog.Description className="muted">{about}</Dialog.Description>
            </div>
            <Form {...form} beside={<Dialog.Close ref={close}>Close</Dialog.Close>} run={send} />
          </Dialog.Content>
        </Dialog.Overlay>
      </Dialog.Portal>
    </Dialog.Root>
  );
}

type DecideProps = {
  decide: (approved: boolean, reason: string) => unknown;
  /** What stands before the buttons, in place of the field for a reason. */
  children?: ReactNode;
};

/** Approve and Deny. Once either has succeeded, neither can be pressed. */
export function Decide({ decide, children }: DecideProps) {
  const [reason, setReason] = useState("");
  const { busy, error, result: decided, run } = useAction<boolean>();
  const choice = (approved: boolean) => ({
    "aria-disabled": busy || decided,
    onClick: () =>
      decided ||
      run(async () => {
        await decide(approved, reason);
        return true;
      }),
  });
  return (
    <div className="row">
      {children ?? (
        <input
          className="grow"
          aria-label="Reason"
          placeholder="Reason (optional)"
          value={reason}
          onChange={(event) => setReason(event.target.value)}
        />
      )}
      <div className="row">
        <button type="button" className="primary" {...choice(true)}>
          Approve
        </button>
        <button type="button" {...choice(false)}>
          Deny
        </button>
      </div>
      <Problem error={error} />
    </div>
  );
}
