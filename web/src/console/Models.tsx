import { type ReactNode, useEffect, useRef, useState } from "react";
import { Markdown } from "../chat/Markdown";
import "../chat/chat.css";
import { Form } from "../ui/actions";
import { Card, Empty, Field, Status } from "../ui/basics";
import { Value } from "../ui/Code";
import { duration } from "../ui/format";
import { send, withJson } from "../ui/http";
import { Heading } from "../ui/Shell";
import { api, type Model } from "./api";
import { valuesIn } from "./events";
import { callLink } from "./GatewayCall";
import { Live } from "./parts";
import { usePlace } from "./place";

type Trial = {
  prompt: string;
  file?: File;
  post: (route: string, body: object) => Promise<Response>;
  show: (answer: ReactNode) => void;
};
type Task = {
  prompt?: string;
  file?: [label: string, accept: string];
  run: (trial: Trial) => Promise<void>;
};
type Chunk = {
  error?: { message: string };
  choices?: { delta?: { content?: string; refusal?: string }; finish_reason?: string }[];
};

/** What a reader must know of an answer that did not simply end. */
function caveatOf(text: string, refusal: string, ending?: string) {
  if (refusal || ending === "content_filter") return `The model refused. ${refusal}`;
  if (ending === "length") return "The answer was cut off at the limit on tokens.";
  return text.trim() ? null : "The model gave an empty answer.";
}

const TASKS: Record<string, Task> = {
  chat: {
    prompt: "Prompt",
    file: ["Image, if the model takes one", "image/*"],
    async run({ prompt, file, post, show }) {
      const picture = file && { type: "image_url", image_url: { url: await dataUrl(file) } };
      const content = picture ? [picture, { type: "text", text: prompt }] : prompt;
      const response = await post("chat/completions", {
        messages: [{ role: "user", content }],
        stream: true,
      });
      let [text, refusal] = ["", ""];
      let ending: string | undefined;
      for await (const chunk of valuesIn<Chunk>(response)) {
        if (chunk.error) throw new Error(chunk.error.message);
        const choice = chunk.choices?.[0];
        text += choice?.delta?.content ?? "";
        refusal += choice?.delta?.refusal ?? "";
        ending = choice?.finish_reason ?? ending;
        show(<Markdown text={text} />);
      }
      const caveat = caveatOf(text, refusal, ending);
      show(
        <>
          <Markdown text={text} />
          {caveat && (
            <p role="alert" className="notice warn text">
              {caveat}
            </p>
          )}
        </>,
      );
    },
  },
  embed: {
    prompt: "Text",
    async run({ prompt, post, show }) {
      const vector: number[] = (await (await post("embeddings", { input: prompt })).json()).data[0]
        .embedding;
      show(
        <>
          <p>{vector.length} dimensions</p>
          <Value of={vector.join(", ")} well />
        </>,
      );
    },
  },
  transcribe: {
    file: ["Recording", "audio/*,video/webm"],
    async run({ file, post, show }) {
      const body = new FormData();
      body.set("file", file as File);
      show(
        <p className="text">{(await (await post("audio/transcriptions", body)).json()).text}</p>,
      );
    },
  },
  speak: {
    prompt: "Text",
    async run({ prompt, post, show }) {
      const response = await post("audio/speech", { input: prompt, response_format: "wav" });
      const source = await dataUrl(await response.blob());
      // biome-ignore lint/a11y/useMediaCaption: the words are in the form beside it
      show(<audio controls src={source} aria-label="The spoken text" />);
    },
  },
  image: {
    prompt: "Prompt",
    async run({ prompt, post, show }) {
      const response = await post("images/generations", { prompt, response_format: "b64_json" });
      const encoded = (await response.json()).data[0].b64_json;
      if (!encoded) throw new Error("The model's server sent a link instead of the image.");
      show(<img src={`data:image/png;base64,${encoded}`} alt={prompt} />);
    },
  },
};

export default function Models() {
  const { query, filter } = usePlace();
  return (
    <>
      <Heading title="Models" about="Try any model of roost.toml, through the gateway." />
      <Live<Model[]> url={api("gateway/models")}>
        {(models) => {
          const model = models.find(({ name }) => name === query.model) ?? models[0];
          return (
            model && (
              <>
                <div className="row">
                  <select
                    aria-label="Model"
                    value={model.name}
                    onChange={(event) => filter({ model: event.target.value })}
                  >
                    {models.map(({ name, task }) => (
                      <option key={name} value={name}>
                        {name} ({task})
                      </option>
                    ))}
                  </select>
                  <span className="muted">
                    <code>{model.model}</code> on the {model.engine} engine
                  </span>
                </div>
                <Try key={model.name} model={model} />
              </>
            )
          );
        }}
      </Live>
    </>
  );
}

function Try({ model }: { model: Model }) {
  const task = TASKS[model.task] as Task;
  const [answer, show] = useState<ReactNode>();
  const [receipt, setReceipt] = useState<ReactNode>();
  const [source, setSource] = useState<ReactNode>();
  const [busy, setBusy] = useState(false);
  const picker = useRef<HTMLInputElement>(null);
  const stopper = useRef<AbortController>(null);
  useEffect(() => () => stopper.current?.abort(), []);

  async function run({ prompt = "" }: Record<string, string>) {
    stopper.current = new AbortController();
    const [{ signal }, started] = [stopper.current, performance.now()];
    let id: string | null = null;
    async function post(route: string, body: object) {
      if (body instanceof FormData) body.set("model", model.name);
      const request =
        body instanceof FormData
          ? { method: "POST", body }
          : withJson({ ...body, model: model.name });
      const response = await send(api(`gateway/v1/${route}`), { ...request, signal });
      id = response.headers.get("x-request-id");
      setSource(<Source asked={model.name} headers={response.headers} />);
      return response;
    }
    show(null);
    setReceipt(null);
    setSource(null);
    setBusy(true);
    try {
      await task.run({ prompt, file: picker.current?.files?.[0], post, show });
      setReceipt(
        id && (
          <a href={callLink(id, Date.now() / 1000)}>
            Took {duration((performance.now() - started) / 1000)}
          </a>
        ),
      );
    } catch (error) {
      setReceipt(<Status of={signal.aborted ? "stopped" : "failed"} />);
      if (!signal.aborted) throw error;
    } finally {
      setBusy(false);
    }
  }

  return (
    <div className="grid">
      <Card title="Request">
        <Form
          submit="Run"
          run={run}
          beside={
            busy && (
              <button type="button" onClick={() => stopper.current?.abort()}>
                Stop
              </button>
            )
          }
        >
          {task.prompt && (
            <Field label={task.prompt}>
              <textarea name="prompt" rows={6} required />
            </Field>
          )}
          {task.file && (
            <Field label={task.file[0]}>
              <input ref={picker} type="file" accept={task.file[1]} required={!task.prompt} />
            </Field>
          )}
        </Form>
      </Card>
      <Card title="Answer" actions={receipt}>
        {source}
        {answer ?? (
          <Empty title={busy ? "Waiting for the model…" : "Nothing yet"}>
            A local model is fetched and loaded at its first use.
          </Empty>
        )}
      </Card>
    </div>
  );
}

/** Says so if the answer is not a new one from the model that was chosen. */
function Source({ asked, headers }: { asked: string; headers: Headers }) {
  const answerer = headers.get("x-roost-model") ?? asked;
  if (answerer !== asked)
    return (
      <p className="notice warn">{`“${asked}” failed, so its fallback “${answerer}” answered.`}</p>
    );
  if (headers.get("x-roost-cache") !== "hit") return null;
  return <p className="notice info">This answer is from the cache. The model was not asked.</p>;
}

function dataUrl(blob: Blob) {
  return new Promise<string>((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
