import { Card, Empty } from "../ui/basics";
import { change } from "../ui/http";
import { api, type Method } from "./api";
import { Live } from "./parts";
import { type Schema, SchemaForm } from "./SchemaForm";

type Values = Record<string, unknown>;

function schemaOf({ parameters, rest, extra }: Method): Schema {
  const properties = { ...parameters.properties };
  if (rest) properties["*args"] = { type: "array" };
  if (extra) properties["**kwargs"] = { type: "object" };
  return { ...parameters, properties };
}

function argumentsOf(method: Method, values: Values) {
  const { "*args": rest = [], "**kwargs": extra = {}, ...named } = values;
  if (!Array.isArray(rest)) throw new Error("*args must be a JSON list.");
  if (extra?.constructor !== Object) throw new Error("**kwargs must be a JSON object.");
  const declared = method.parameters.properties ?? {};
  // A value can only go by position if all those before it do, if need be as their defaults.
  const only = method.positional_only;
  const positional = rest.length
    ? Object.keys(declared).filter((name) => !method.keyword_only.includes(name))
    : only.slice(0, only.findLastIndex((name) => Object.hasOwn(named, name)) + 1);
  const args = positional.map((name) =>
    Object.hasOwn(named, name) ? named[name] : declared[name]?.default,
  );
  const kwargs = Object.entries(named).filter(([name]) => !positional.includes(name));
  const twice = kwargs.find(([name]) => Object.hasOwn(extra, name));
  if (twice) throw new Error(`${twice[0]} is given in its own field and in **kwargs.`);
  return { args: [...args, ...rest], kwargs: { ...Object.fromEntries(kwargs), ...extra } };
}

export function Methods({ id, kind }: { id: string; kind: string }) {
  async function call(method: Method, values: Values) {
    const body = { method: method.name, ...argumentsOf(method, values) };
    return (await change<{ result: unknown }>(api("agent/call", { id }), body)).result;
  }
  return (
    <Live<{ methods: Method[] }> url={api(`classes/${encodeURIComponent(kind)}`)}>
      {({ methods }) => (
        <div className="grid">
          {methods.map((method) => (
            <SchemaForm
              key={method.name}
              name={method.name}
              about={method.description}
              schema={schemaOf(method)}
              submit="Call"
              run={(values) => call(method, values)}
            />
          ))}
          {!methods.length && (
            <Card flush>
              <Empty title="No methods to call">
                Mark a method with <code>@rpc</code>, and its form appears here.
              </Empty>
            </Card>
          )}
        </div>
      )}
    </Live>
  );
}
