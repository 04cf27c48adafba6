import { Action, Form } from "../ui/actions";
import { Card, Field } from "../ui/basics";
import { inWords } from "./words";

type Choice = { const: string; title?: string };
type Choices = { enum?: string[]; oneOf?: Choice[]; anyOf?: Choice[] };

/** MCP's forms are flat: text, numbers, yes or no, and one or several of some choices. */
type Property = Choices & {
  type?: string;
  title?: string;
  description?: string;
  default?: unknown;
  minimum?: number;
  maximum?: number;
  items?: Choices;
};

/** What `on_mcp_elicit` is given. */
export type Asked = {
  server: string;
  message: string;
  form: { properties?: Record<string, Property>; required?: string[] };
};

type Props = Asked & { answer: (values: Record<string, unknown> | null) => unknown };

/** A question from an MCP server. */
export function Question({ server, message, form, answer }: Props) {
  const properties = Object.entries(form.properties ?? {});
  function accept(fields: Record<string, string>) {
    const values = properties.map(([name, each], at) => [name, given(each, String(at), fields)]);
    return answer(Object.fromEntries(values));
  }
  return (
    <Card title={`${inWords(server)} asks`}>
      <p className="text">{message}</p>
      <Form
        submit={properties.length ? "Answer" : "Yes"}
        run={accept}
        beside={<Action run={() => answer(null)}>{properties.length ? "Decline" : "No"}</Action>}
      >
        {properties.map(([name, each], at) => (
          <Control
            key={name}
            name={String(at)}
            property={{ title: inWords(name), ...each }}
            required={form.required?.includes(name)}
          />
        ))}
      </Form>
    </Card>
  );
}

const choicesOf = (of?: Choices): Choice[] | undefined =>
  of?.enum?.map((value) => ({ const: value })) ?? of?.oneOf ?? of?.anyOf;

const isNumber = ({ type }: Property) => type === "integer" || type === "number";

function Control(props: { name: string; property: Property; required?: boolean }) {
  const { property, ...control } = props;
  const { type, title, description, default: usual } = property;
  if (type === "boolean") return <Tick name={control.name} label={title} on={usual === true} />;
  if (type === "array")
    return (
      <fieldset className="stack tight">
        <legend>{title}</legend>
        {choicesOf(property.items)?.map((choice, at) => (
          <Tick
            key={choice.const}
            name={`${control.name}.${at}`}
            label={choice.title ?? choice.const}
            on={Array.isArray(usual) && usual.includes(choice.const)}
          />
        ))}
      </fieldset>
    );
  const choices = choicesOf(property);
  return (
    <Field label={title} hint={description}>
      {choices ? (
        <select {...control} defaultValue={String(usual ?? "")}>
          <option value="" />
          {choices.map((choice) => (
            <option key={choice.const} value={choice.const}>
              {choice.title ?? choice.const}
            </option>
          ))}
        </select>
      ) : (
        <input
          {...control}
          defaultValue={String(usual ?? "")}
          type={isNumber(property) ? "number" : "text"}
          step={type === "integer" ? 1 : "any"}
          min={property.minimum}
          max={property.maximum}
        />
      )}
    </Field>
  );
}

function Tick({ name, label, on }: { name: string; label?: string; on: boolean }) {
  return (
    <label className="row tick">
      <input type="checkbox" name={name} defaultChecked={on} />
      {label}
    </label>
  );
}

/** A field that was left empty is undefined, which JSON leaves out. */
function given(property: Property, name: string, fields: Record<string, string>) {
  if (property.type === "boolean") return name in fields;
  if (property.type === "array")
    return choicesOf(property.items)
      ?.filter((_, at) => `${name}.${at}` in fields)
      .map((choice) => choice.const);
  if (!fields[name]) return undefined;
  return isNumber(property) ? Number(fields[name]) : fields[name];
}
