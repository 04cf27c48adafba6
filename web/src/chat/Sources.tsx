import type { SourceDocumentUIPart, UIMessage } from "ai";
import { BookOpen, Link } from "lucide-react";
import { useState } from "react";
import { isWebUrl } from "../ui/format";
import { DownloadLink } from "./FilePart";
import { isOwnFile } from "./files";

/** The places that a reply drew on. One that is pressed shows its passage. */
export function Sources({ parts }: { parts: UIMessage["parts"] }) {
  const [openId, setOpenId] = useState<string>();
  const documents = parts.filter((part) => part.type === "source-document");
  const links = parts.filter((part) => part.type === "source-url").filter((p) => isWebUrl(p.url));
  const open = documents.find(({ sourceId }) => sourceId === openId);
  if (documents.length + links.length === 0) return null;
  return (
    <fieldset className="sources stack tight" aria-label="Sources">
      <div className="row">
        {documents.map(({ sourceId, title }) => (
          <button
            key={sourceId}
            type="button"
            aria-expanded={sourceId === openId}
            onClick={() => setOpenId(sourceId === openId ? undefined : sourceId)}
          >
            <BookOpen />
            <span className="clip">{title}</span>
          </button>
        ))}
        {links.map(({ sourceId, url, title }) => (
          <a key={sourceId} className="button" href={url} target="_blank" rel="noreferrer">
            <Link />
            <span className="clip">{title ?? url}</span>
          </a>
        ))}
      </div>
      {open && <Passage source={open} />}
    </fieldset>
  );
}

function Passage({ source }: { source: SourceDocumentUIPart }) {
  const { url = "", text } = (source.providerMetadata?.roost ?? {}) as Record<string, string>;
  return (
    <div className="well stack tight">
      <blockquote className="text" dir="auto">
        {text ?? source.title}
      </blockquote>
      {isOwnFile(url) && <DownloadLink url={url} name={source.filename ?? source.title} />}
    </div>
  );
}
