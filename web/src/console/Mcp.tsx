import { useEffect, useState } from "react";
import { inApp } from "../ui/base";
import { Card, Empty, Problem, Tabs } from "../ui/basics";
import { Frames, useFrames } from "../ui/Frames";
import { Heading } from "../ui/Shell";
import { type AppDescription, api } from "./api";
import { McpSession, type Question } from "./mcpSession";
import { Live } from "./parts";
import { usePlace } from "./place";
import { type Schema, SchemaForm } from "./SchemaForm";

type Item = {
  name: string;
  description?: string;
  inputSchema?: Schema;
  uri?: string;
  uriTemplate?: string;
  arguments?: { name: string; description?: string; required?: boolean }[];
};
type Result = { isError?: boolean; content?: { text?: string }[] };
type Offer = { session: McpSession; tools: Item[]; resources: Item[]; prompts: Item[] };

export function Mcp() {
  const { query, filter } = usePlace();
  return (
    <Live<AppDescription> url={api("app")}>
      {({ mcp }) => {
        const path = mcp.find((each) => each === query.path) ?? mcp[0];
        return (
          <>
            <Heading
              title="MCP"
              about="Use this app's MCP servers as a client does, signed in as you."
            >
              {path && (
                <select
                  aria-label="Server"
                  value={path}
                  onChange={(event) => filter({ path: event.target.value })}
                >
                  {mcp.map((each) => (
                    <option key={each}>{each}</option>
                  ))}
                </select>
              )}
            </Heading>
            {path ? (
              <Tester key={path} path={path} />
            ) : (
              <Card flush>
                <Empty title="This app has no MCP server">
                  Mount one with <code>{'App(mcp={"/mcp": Tools})'}</code>.
                </Empty>
              </Card>
            )}
          </>
        );
      }}
    </Live>
  );
}

async function offerOf(session: McpSession): Promise<Offer> {
  const can = await session.open();
  const list = (kind: string, method = `${kind}/list`, key = kind) =>
    can[kind] ? session.list<Item>(method, key) : [];
  const [tools, resources, templates, prompts] = await Promise.all([
    list("tools"),
    list("resources"),
    list("resources", "resources/templates/list", "resourceTemplates"),
    list("prompts"),
  ]);
  return { session, tools, resources: [...resources, ...templates], prompts };
}

const reveal = (element: HTMLElement | null) => element?.scrollIntoView({ block: "nearest" });

function Tester({ path }: { path: string }) {
  const [frames, note] = useFrames();
  const [offer, setOffer] = useState<Offer>();
  const [error, setError] = useState<unknown>();
  const [asked, setAsked] = useState<
    (Question & { id: number; answer: (result: object) => void })[]
  >([]);

  useEffect(() => {
    let lastId = 0;
    const elicit = (question: Question) => {
      const id = ++lastId;
      return new Promise<object>((answer) =>
        setAsked((old) => [...old, { ...question, id, answer }]),
      ).finally(() => setAsked((old) => old.filter((each) => each.id !== id)));
    };
    const session = new McpSession(inApp(path), note, elicit);
    offerOf(session).then(setOffer, setError);
    return () => session.close();
  }, [path, note]);

  return (
    <div className="split">
      <div className="stack">
        <Problem error={error} />
        {asked.map(({ id, message, requestedSchema, answer }) => (
          <div key={id} className="stack tight" role="alert" ref={reveal}>
            <SchemaForm
              name="The server asks"
              about={message}
              schema={requestedSchema}
              submit="Accept"
              beside={
                <button type="button" onClick={() => answer({ action: "decline" })}>
                  Decline
                </button>
              }
              run={async (content) => answer({ action: "accept", content })}
            />
          </div>
        ))}
        {offer ? <Offered {...offer} /> : !error && <Empty title="Loading…" />}
      </div>
      <Frames title="Messages" frames={frames} />
    </div>
  );
}

function Offered({ session, tools, resources, prompts }: Offer) {
  type Values = Record<string, unknown>;
  const { query, filter } = usePlace();
  async function request(method: string, params: object) {
    const result = await session.request<Result>(method, params);
    if (!result.isError) return result;
    throw new Error(result.content?.map(({ text }) => text).join("\n") || "The tool failed.");
  }
  const forms = (
    items: Item[],
    submit: string,
    method: string,
    schema: (item: Item) => Schema,
    params: (item: Item, values: Values) => object,
  ) => (
    <div className="grid">
      {items.map((item) => {
        const name = item.uri ?? item.uriTemplate ?? item.name;
        return (
          <SchemaForm
            key={name}
            name={name}
            about={item.description}
            schema={schema(item)}
            submit={submit}
            run={(values) => request(method, params(item, values))}
          />
        );
      })}
      {!items.length && (
        <Card flush>
          <Empty title="The server offers none" />
        </Card>
      )}
    </div>
  );
  const byName = ({ name }: Item, values: Values) => ({ name, arguments: values });
  const byUri = ({ uri, uriTemplate }: Item, values: Values) => ({
    uri:
      uri ??
      uriTemplate?.replace(VARIABLE, (_, plus, name) =>
        (plus ? encodeURI : encodeURIComponent)(String(values[name])),
      ),
  });
  const variables = ({ uriTemplate = "" }: Item) =>
    textsSchema(
      [...uriTemplate.matchAll(VARIABLE)].map((found) => ({
        name: found[2] as string,
        required: true,
      })),
    );
  return (
    <Tabs
      label="What the server offers"
      current={query.tab}
      choose={(tab) => filter({ tab })}
      tabs={{
        Tools: forms(tools, "Call", "tools/call", (tool) => tool.inputSchema ?? {}, byName),
        Resources: forms(resources, "Read", "resources/read", variables, byUri),
        Prompts: forms(
          prompts,
          "Get",
          "prompts/get",
          (prompt) => textsSchema(prompt.arguments),
          byName,
        ),
      }}
    />
  );
}

const VARIABLE = /\{(\+?)(\w+)\}/g;

function textsSchema(texts: Item["arguments"] = []): Schema {
  return {
    properties: Object.fromEntries(
      texts.map(({ name, description }) => [name, { type: "string", description }]),
    ),
    required: texts.filter((each) => each.required).map(({ name }) => name),
  };
}
