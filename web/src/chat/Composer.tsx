import { ArrowUp, Square } from "lucide-react";
import type { Ref } from "react";

type Props = {
  ref: Ref<HTMLTextAreaElement>;
  text: string;
  setText: (text: string) => void;
  busy: boolean;
  send: (text: string) => void;
  stop: () => void;
};

export function Composer({ ref, text, setText, ...props }: Props) {
  function submit(event: { preventDefault: () => void }) {
    event.preventDefault();
    if (props.busy || !text.trim()) return;
    setText("");
    props.send(text.trim());
  }
  return (
    <form className="composer" onSubmit={submit}>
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
      />
      {props.busy ? (
        <button key="stop" type="button" className="icon" aria-label="Stop" onClick={props.stop}>
          <Square fill="currentColor" />
        </button>
      ) : (
        <button type="submit" className="primary icon" aria-label="Send" disabled={!text.trim()}>
          <ArrowUp />
        </button>
      )}
    </form>
  );
}
