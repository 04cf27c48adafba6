import { ArrowUp, Paperclip, Square } from "lucide-react";
import type { ReactNode, Ref } from "react";
import { IconButton } from "../ui/IconButton";
import { FileChooser } from "./Uploads";
import type { Uploads } from "./useUploads";

type Props = {
  ref: Ref<HTMLTextAreaElement>;
  text: string;
  setText: (text: string) => void;
  busy: boolean;
  /** A message may be sent while a reply is being written. */
  overlaps?: boolean;
  uploads?: Uploads;
  microphone?: ReactNode;
  send: (text: string) => void;
  stop: () => void;
};

export function Composer({ ref, text, setText, busy, overlaps, uploads, ...props }: Props) {
  const hasContent = Boolean(text.trim() || uploads?.arrived.length);
  const offersSend = !busy || (overlaps && hasContent);
  const canSend = offersSend && hasContent && !uploads?.busy;
  function submit(event: { preventDefault: () => void }) {
    event.preventDefault();
    if (!canSend) return;
    setText("");
    props.send(text.trim());
  }
  return (
    <form className="composer" onSubmit={submit}>
      {uploads && (
        <FileChooser add={uploads.add}>
          {(open) => <IconButton icon={Paperclip} label="Attach files" onClick={open} />}
        </FileChooser>
      )}
      <textarea
        ref={ref}
        rows={1}
        aria-label="Message"
        placeholder="Send a message"
        value={text}
        onChange={(event) => setText(event.target.value)}
        onKeyDown={(event) => {
          // Enter also ends a word in an input method for Chinese or Japanese.
          if (event.key === "Enter" && !event.shiftKey && !event.nativeEvent.isComposing)
            submit(event);
        }}
        onPaste={({ clipboardData }) => {
          // Office programs copy a picture of the text along with the text.
          if (!clipboardData.types.includes("text/plain")) uploads?.add(clipboardData.files);
        }}
      />
      {props.microphone}
      {busy && (
        <button type="button" className="icon" aria-label="Stop" onClick={props.stop}>
          <Square fill="currentColor" />
        </button>
      )}
      {offersSend && (
        <button type="submit" className="primary icon" aria-label="Send" disabled={!canSend}>
          <ArrowUp />
        </button>
      )}
    </form>
  );
}
