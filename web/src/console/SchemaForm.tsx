// A form from a JSON Schema. A value that has no plain control is typed as JSON.
import { type ReactNode, useState } from "react";
import { Form } from "../ui/actions";
import { Card, Field } from "../ui/basics";
import { Value } from "../ui/Code";
import { asText } from "../ui/format";
import { parseJson } from "../ui/http";

export type Schema = {
  type?: string | string[];
  properties?: Record<string, Schema>;
  required?: string[];
  items?: Schema;
  enum?: unknown[];
  anyOf?: Schema[];
  default?: unknown;
  description?: string;
  format?: string;
  $ref?: string;
  $defs?: Record<string, Schema>;
};

type Input = { path: string[]; schema: Schema; required: boolean; nullable: boolean };

type Props = {
  name: string;
  about?: string | null;
  schema: Schema;
  submit: string;
  beside?: ReactNode;
  run: (values: Record<string, unknown>) => Promise<unknown>;
};

const DEEPEST = 3;

export function SchemaForm({ name, about, schema, submit, beside, run }: Props) {
  const [answer, setAnswer] = useState<{ value: unknown }>();
  const inputs = inputsOf(schema, schema.$defs ?? {}, []);
  async function send(fields: Record<string, string>) {
    setAnswer(undefined);
    setAnswer({ value: await run(valuesOf(inputs, fields)) });
  }
  return (
    <Card title={<code>{name}</code>}>
      {about && <p className="muted">{about}</p>}
      <Form submit={submit} beside={beside} run={send}>
        {inputs.map((input, at) => (
          <Control key={at} name={String(at)} input={input} />
        ))}
      </Form>
      <div role="status" hidden={!answer}>
        {answer && <Value of={answer.value} well />}
      </div>
    </Card>
  );
}

/** One for each property, and for those of a model that must be given. */
function inputsOf(parent: Schema, definitions: Record<string, Schema>, above: string[]): Input[] {
  return Object.entries(parent.properties ?? {}).flatMap(([name, declared]) => {
    const choices = declared.anyOf?.filter(({ type }) => type !== "null");
    const nullable = choices?.length !== declared.anyOf?.length;
    const only = (choices?.length === 1 && choices[0]) || declared;
    const schema = { ...definitions[only.$ref?.split("/").at(-1) ?? ""], ...only, ...declared };
    const [path, required] = [[...above, name], parent.required?.includes(name) ?? false];
    const opens = schema.properties && required && !nullable && path.length < DEEPEST;
    const inner = opens ? inputsOf(schema, definitions, path) : [];
    return inner.length ? inner : [{ path, schema, required, nullable }];
  });
}

const choicesOf = (schema: Schema) =>
  schema.enum ?? (schema.type === "boolean" ? [true, false] : null);

function Control({
  name,
  input: { path, schema, required, nullable },
}: {
  name: string;
  input: Input;
}) {
  const choices = choicesOf(schema);
  const isNumber = schema.type === "integer" || schema.type === "number";
  const isPlain = choices || isNumber || schema.type === "string";
  const kind = isPlain ? (schema.format ?? schema.type) : `${schema.type ?? "any value"} as JSON`;
  const placeholder = "default" in schema ? asText(schema.default) : "";
  const [special, setSpecial] = useState("");
  // An empty field would mean the default, so these values need a choice of their own.
  const isText = schema.type === "string" && !choices;
  const specials = Object.entries({
    ...(nullable && { None: "null" }),
    ...(isText && (nullable || !required) && { "Empty text": '""' }),
  });
  const common = {
    name,
    disabled: Boolean(special),
    required: required && !nullable && !isText,
  };
  const field = (
    <Field
      label={
        <>
          {path.join(".")}{" "}
          <span className="muted small">
            {kind}
            {!required && ", optional"}
          </span>
        </>
      }
      hint={schema.description}
    >
      {choices ? (
        <select {...common}>
          <option value="">{placeholder && `Default (${placeholder})`}</option>
          {choices.map((choice, at) => (
            <option key={at} value={JSON.stringify(choice)}>
              {asText(choice)}
            </option>
          ))}
        </select>
      ) : isPlain ? (
        <input {...common} placeholder={placeholder} inputMode={isNumber ? "decimal" : "text"} />
      ) : (
        <textarea
          {...common}
          placeholder={placeholder}
          className="mono"
          rows={2}
          spellCheck={false}
        />
      )}
    </Field>
  );
  if (!specials.length) return field;
  return (
    <div className="parameter">
      {field}
      <select
        name={`${name} special`}
        aria-label="What to send"
        title={path.join(".")}
        value={special}
        onChange={(event) => setSpecial(event.target.value)}
      >
        <option value="">As entered</option>
        {specials.map(([label, json]) => (
          <option key={label} value={json}>
            {label}
          </option>
        ))}
      </select>
    </div>
  );
}

function valuesOf(inputs: Input[], fields: Record<string, string>) {
  const values: Record<string, unknown> = Object.create(null);
  inputs.forEach((input, at) => {
    let holder = values;
    for (const name of input.path.slice(0, -1)) {
      holder[name] ??= Object.create(null);
      holder = holder[name] as Record<string, unknown>;
    }
    const [text = "", special] = [fields[at], fields[`${at} special`]];
    const name = input.path.at(-1) as string;
    if (special) holder[name] = JSON.parse(special);
    else if (text || input.required) holder[name] = parsed(input, text);
  });
  return values;
}

function parsed({ path, schema, nullable }: Input, text: string) {
  if (!text && nullable) return null;
  if (schema.type === "string" && !schema.enum) return text;
  const isNumber = schema.type === "integer" || schema.type === "number";
  try {
    return parseJson(isNumber ? asJsonNumber(text) : text);
  } catch {
    throw new Error(
      `${path.join(".")} must be ${isNumber ? "a number, such as 12 or 0.5" : "JSON"}.`,
    );
  }
}

/** People write +5, 007 and .5, and JSON takes none of them. */
const asJsonNumber = (text: string) =>
  text
    .trim()
    .replace(/^\+/, "")
    .replace(/^(-?)\./, "$10.")
    .replace(/^(-?)0+(?=\d)/, "$1");
