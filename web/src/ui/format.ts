const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
] as const;

export const count = (value: number) => compact.format(value);

export function dollars(value: number) {
  const digits = value > 0 && value < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return value.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

export function duration(seconds: number) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

/** Unlike `duration`, it rounds nothing: 9000 is "2 h 30 min". */
export function exactDuration(seconds: number) {
  const amounts = {
    d: Math.floor(seconds / 86400),
    h: Math.floor(seconds / 3600) % 24,
    min: Math.floor(seconds / 60) % 60,
    s: Number((seconds % 60).toFixed(6)),
  };
  const given = Object.entries(amounts).filter(([, amount]) => amount);
  return given.map(([unit, amount]) => `${amount} ${unit}`).join(" ");
}

export const plural = (amount: number, noun: string) =>
  `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;

export function ago(date: Date) {
  const seconds = (date.getTime() - Date.now()) / 1000;
  const unit = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  return unit ? relative.format(Math.trunc(seconds / unit[1]), unit[0]) : "now";
}

export const asText = (value: unknown) =>
  typeof value === "string" ? value : (JSON.stringify(value) ?? "");

/** Who may decide an approval, from `role:NAME`, `user:ID` or `signed-in`. */
export const audience = (by: string) =>
  by.replace(/^signed-in$|^role:|^user:/, (kind) =>
    kind === "role:" ? "the role " : kind === "user:" ? "" : "anyone signed in",
  );

/** Only such an address may become a link: `javascript:` would run. */
export const isWebUrl = (url: string) => /^https?:\/\//i.test(url);
