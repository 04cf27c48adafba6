import { FileText, Plus, Trash2 } from "lucide-react";
import type { ChatAgent } from "../chat/exchange";
import { type Document, remove } from "../chat/files";
import { FileChooser, Reading, UploadList, useDrop } from "../chat/Uploads";
import { useUploads } from "../chat/useUploads";
import { Ask } from "../ui/actions";
import { IconButton } from "../ui/IconButton";

/** An agent and its files. */
export type Shelf = { agent: ChatAgent; documents: Document[] };

export function Files({ own, shared }: { own?: Shelf; shared: Shelf }) {
  return (
    <aside className="panel stack" aria-label="Files">
      {own && <FileList title="In this chat" about="Only this chat can use these." {...own} />}
      <FileList title="In all chats" about="Every chat of yours can search these." {...shared} />
      <p className="muted small">
        The assistant reads PDF, Word, Excel, PowerPoint, HTML, Markdown, CSV and text. A file that
        you add here replaces one of the same name.
      </p>
    </aside>
  );
}

function FileList({ title, about, agent, documents }: Shelf & { title: string; about: string }) {
  const uploads = useUploads(agent, { replace: true });
  return (
    <section className="stack tight" aria-label={title} {...useDrop(uploads.add)}>
      <div className="row">
        <div className="grow">
          <h2>{title}</h2>
          <p className="muted small">{about}</p>
        </div>
        <FileChooser add={uploads.add}>
          {(open) => (
            <button type="button" onClick={open}>
              <Plus />
              Add
            </button>
          )}
        </FileChooser>
      </div>
      <UploadList uploads={uploads} documents={documents} />
      <ul className="files">
        {documents.map((document) => (
          <li key={document.path}>
            <FileText className="muted" />
            <div className="grow">
              <a className="clip" href={document.url} download title={document.path}>
                {document.path}
              </a>
              <Reading document={document} />
            </div>
            <Ask
              button={<IconButton icon={Trash2} label={`Delete ${document.path}`} />}
              title="Delete this file?"
              about={`The assistant will no longer find “${document.path}”. Earlier answers stay.`}
              submit="Delete"
              run={() => remove(document)}
            />
          </li>
        ))}
      </ul>
    </section>
  );
}
