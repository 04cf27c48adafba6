import { memo } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { Code } from "../ui/Code";

const PLUGINS = [remarkGfm];

/** Models link to a file that they made by its bare name or its path in the sandbox. */
const leadsSomewhere = (url = "") => /^([a-z][\w+.-]*:|[/#?])/i.test(url) && !IN_SANDBOX.test(url);
const IN_SANDBOX = /^\/(mnt\/data|tmp\/files)\//;

const COMPONENTS: Components = {
  a: ({ href, children }) =>
    leadsSomewhere(href) ? (
      <a href={href} target="_blank" rel="noreferrer">
        {children}
      </a>
    ) : (
      children
    ),
  // An image would be fetched unasked, and a model can be talked into putting secrets in its URL.
  img: ({ src, alt }) =>
    leadsSomewhere(src) ? (
      <a href={src} target="_blank" rel="noreferrer">
        {alt || "Image"}
      </a>
    ) : (
      alt
    ),
  input: ({ checked }) => <span>{checked ? "☑" : "☐"}</span>,
  table: ({ children }) => (
    <div className="scroll card" tabIndex={0}>
      <table>{children}</table>
    </div>
  ),
  pre: ({ node }) => {
    const code = node?.children[0];
    if (code?.type !== "element") return null;
    const text = code.children.map((child) => (child.type === "text" ? child.value : "")).join("");
    const language = /language-(\w+)/.exec(String(code.properties.className))?.[1];
    return <Code text={text.replace(/\n$/, "")} language={language} className="well" />;
  },
};

/** HTML in the text is shown as text. */
export const Markdown = memo(({ text }: { text: string }) => (
  <div className="markdown">
    <ReactMarkdown remarkPlugins={PLUGINS} components={COMPONENTS}>
      {text}
    </ReactMarkdown>
  </div>
));
