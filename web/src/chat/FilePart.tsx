import type { FileUIPart } from "ai";
import { Download } from "lucide-react";
import { useState } from "react";
import { isOwnFile, nameOf } from "./files";

export function FilePart({ part: { url, mediaType, filename } }: { part: FileUIPart }) {
  const [isBroken, setIsBroken] = useState(false);
  const name = filename ?? (isOwnFile(url) ? nameOf(url) : mediaType);
  const isPicture = isOwnFile(url) ? mediaType.startsWith("image/") : url.startsWith("data:image/");
  if (isPicture && !isBroken) {
    return (
      <div className="picture stack tight">
        <img src={url} alt={name} onError={() => setIsBroken(true)} />
        <DownloadLink url={url} name={name} />
      </div>
    );
  }
  const isHere = isOwnFile(url) || url.startsWith("data:");
  return isHere ? <DownloadLink url={url} name={name} /> : <code>{name}</code>;
}

export function DownloadLink({ url, name }: { url: string; name: string }) {
  // The server names its own files. An embedded one has no name but this.
  const saveAs = url.startsWith("data:") ? name : true;
  return (
    <a className="button download" href={url} download={saveAs} aria-label={`Download ${name}`}>
      <Download />
      <span className="clip">{name}</span>
    </a>
  );
}
