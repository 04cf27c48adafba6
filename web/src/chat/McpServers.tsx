import { useState } from "react";
import { Action, Ask, Form } from "../ui/actions";
import { Card, Empty, Field, Problem, Status } from "../ui/basics";
import { isWebUrl } from "../ui/format";
import { Cause } from "./Cause";

type Server = {
  name: string;
  server_url: string;
  state: string;
  auth_url?: string | null;
  error?: string | null;
};

/** What `useAgent` gives to `onMcpUpdate`. */
export type Connected = {
  servers: Record<string, Server>;
  tools: { name: string; description?: string; serverId: string }[];
};

type Fields = Record<string, string>;
type Props = { mcp?: Connected; call: (method: string, args: unknown[]) => Promise<unknown> };

/** The agent needs the `@rpc` methods `add_server`, `refresh_server` and `remove_server`. */
export function McpServers({ mcp, call }: Props) {
  const servers = Object.entries(mcp?.servers ?? {});
  return (
    <>
      <Card title="Servers" flush>
        {!servers.length && (
          <Empty title="No servers yet">Their tools become the assistant's.</Empty>
        )}
        <ul className="items">
          {servers.map(([id, server]) => (
            <li key={id} className="stack tight">
              <div className="row">
                <h3 className="grow">{server.name}</h3>
                <Status of={server.state} />
              </div>
              <code className="muted clip">{server.server_url}</code>
              <Problem error={server.state === "failed" && "This server cannot be reached."} />
              <Cause error={server.error} />
              <div className="row">
                {mcp?.tools
                  .filter(({ serverId }) => serverId === id)
                  .map(({ name, description }) => (
                    <code key={name} className="chip" title={description}>
                      {name}
                    </code>
                  ))}
              </div>
              <div className="row">
                {server.auth_url && isWebUrl(server.auth_url) && (
                  <a className="button" href={server.auth_url} target="_blank" rel="noreferrer">
                    Sign in
                  </a>
                )}
                <Action run={() => call("refresh_server", [id])}>Reconnect</Action>
                <Ask
                  button={<button type="button">Remove</button>}
                  title={`Remove ${server.name}?`}
                  about="The assistant loses its tools, and your sign-in to it is forgotten."
                  submit="Remove"
                  run={() => call("remove_server", [id])}
                />
              </div>
            </li>
          ))}
        </ul>
      </Card>
      <AddServer mcp={mcp} call={call} />
    </>
  );
}

function AddServer({ mcp, call }: Props) {
  const [added, setAdded] = useState(0);
  const [replacing, setReplacing] = useState<Fields>();
  async function add({ name = "", url = "", token = "" }: Fields) {
    const server = await call("add_server", [name.trim(), url.trim(), token.trim()]);
    if ((server as Server).state === "failed")
      throw new Error("No MCP server answered there. Check the URL and the token.");
    setAdded(added + 1);
  }
  function submit(fields: Fields) {
    const isInUse = Object.values(mcp?.servers ?? {}).some(
      ({ name, state }) => name === fields.name?.trim() && state !== "failed",
    );
    return isInUse ? setReplacing(fields) : add(fields);
  }
  return (
    <Card title="Add a server">
      {replacing && (
        <Ask
          title={`Replace ${replacing.name}?`}
          about="You already have a server of this name. To keep both, choose another name."
          submit="Replace"
          run={() => add(replacing)}
          onClose={() => setReplacing(undefined)}
        />
      )}
      <Form key={added} submit="Add" run={submit}>
        <Field label="Name">
          <input name="name" required autoComplete="off" />
        </Field>
        <Field label="URL">
          <input name="url" type="url" required placeholder="https://example.com/mcp" />
        </Field>
        <Field label="Token" hint="Leave it empty if the server has its own sign-in, or none.">
          <input name="token" type="password" autoComplete="off" />
        </Field>
      </Form>
    </Card>
  );
}
