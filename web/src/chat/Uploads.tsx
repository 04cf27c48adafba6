import { FileText, X } from "lucide-react";
import { type DragEvent, type ReactNode, useRef, useState } from "react";
import { IconButton } from "../ui/IconButton";
import type { Document } from "./files";
import type { Uploads } from "./useUploads";

const DOING: Record<string, string> = {
  waiting: "Waiting to be read",
  reading: "Reading",
  embedding: "Indexing",
};

function Progress({ label, share }: { label: string; share: number }) {
  return (
    <span className="file-progress muted small">
      <span className="nowrap">{`${label} ${Math.floor(share * 100)}%`}</span>
      <progress aria-label={label} value={share} />
    </span>
  );
}

/** How far the server has come with a file, and what went wrong with it. */
export function Reading({ document }: { document?: Document }) {
  if (!document) return null;
  const { status, progress, problem } = document;
  return (
    <>
      {DOING[status] && <Progress label={DOING[status]} share={progress} />}
      {problem && (
        <span className={`file-problem small ${status === "failed" ? "bad" : "warn"}`}>
          {problem}
        </span>
      )}
    </>
  );
}

export function UploadList({ uploads, documents }: { uploads: Uploads; documents: Document[] }) {
  if (uploads.list.length === 0) return null;
  return (
    <ul className="files" aria-label="Uploads" aria-live="polite">
      {uploads.list.map((upload) => (
        <li key={upload.id}>
          <FileText className="muted" />
          <div className="grow">
            <span className="clip">{upload.name}</span>
            {upload.problem ? (
              <span className="file-problem small bad">{upload.problem}</span>
            ) : upload.stored ? (
              <Reading document={documents.find(({ path }) => path === upload.stored?.path)} />
            ) : (
              <Progress label="Uploading" share={upload.progress} />
            )}
          </div>
          <IconButton
            icon={X}
            label={`Remove ${upload.name}`}
            onClick={() => uploads.cancel(upload)}
          />
        </li>
      ))}
    </ul>
  );
}

type ChooserProps = { add: Uploads["add"]; children: (open: () => void) => ReactNode };

/** Its child is the button that opens the browser's dialog. */
export function FileChooser({ add, children }: ChooserProps) {
  const input = useRef<HTMLInputElement>(null);
  return (
    <>
      {children(() => input.current?.click())}
      <input
        ref={input}
        type="file"
        multiple
        hidden
        onChange={({ target }) => {
          add(target.files ?? []);
          target.value = "";
        }}
      />
    </>
  );
}

/** Spread these on an element to let it take files that are dragged onto it. */
export function useDrop(add?: Uploads["add"]) {
  const [isOver, setIsOver] = useState(false);
  const onFiles = (act: (event: DragEvent) => void) => (event: DragEvent) => {
    if (!add || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    act(event);
  };
  return {
    "data-dropping": isOver || undefined,
    onDragOver: onFiles(() => setIsOver(true)),
    onDragLeave: onFiles(() => setIsOver(false)),
    onDrop: onFiles(({ dataTransfer }) => {
      setIsOver(false);
      add?.(dataTransfer.files);
    }),
  };
}
