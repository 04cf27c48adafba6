// The period that the Gateway page shows, in the reader's time zone.
import { useClock } from "../ui/clock";
import { Choice } from "./parts";
import { usePlace } from "./place";

const HOUR = 3_600_000;
const DATES = "Choose the days";

const day = (offset: number, from = new Date()) =>
  new Date(from.getFullYear(), from.getMonth(), from.getDate() + offset);
const month = (offset: number, now = new Date()) =>
  new Date(now.getFullYear(), now.getMonth() + offset);
const hour = (offset: number) => new Date((Math.floor(Date.now() / HOUR) + offset) * HOUR);
const dateIn = (text?: string) => {
  const date = new Date(`${text}T00:00`);
  return date.getFullYear() >= 2000 && date.getFullYear() < 2100 ? date : day(0);
};

const PERIODS: Record<string, () => [Date, Date]> = {
  Today: () => [day(0), day(1)],
  Yesterday: () => [day(-1), day(0)],
  "Last 7 days": () => [day(-6), day(1)],
  "Last 30 days": () => [day(-29), day(1)],
  "This month": () => [month(0), day(1)],
  "Last month": () => [month(-1), month(0)],
};

export type Period = ReturnType<typeof usePeriod>;

export function usePeriod() {
  const { period = "", first, last } = usePlace().query;
  useClock(() => Math.floor(Date.now() / (HOUR / 4)));
  const days = [dateIn(first), dateIn(last)].sort((a, b) => +a - +b) as [Date, Date];
  const [since, until] =
    period === DATES ? [days[0], day(1, days[1])] : (PERIODS[period]?.() ?? [hour(-23), hour(1)]);
  const step = +until - +since > 49 * HOUR ? "day" : "hour";
  const starts: number[] = [];
  for (let at = since; at < until; at = step === "day" ? day(1, at) : new Date(+at + HOUR))
    starts.push(+at / 1000);
  const { timeZone: timezone } = Intl.DateTimeFormat().resolvedOptions();
  return {
    /** For the admin API. */
    query: { since: since.toISOString(), until: until.toISOString(), timezone },
    step,
    starts,
    /** Sums over many days take longer to read, so they are read less often. */
    milliseconds: step === "day" ? 15_000 : undefined,
    /** For the name of a file. */
    days: [...new Set([since, new Date(+until - 1)].map(isoDay))].join("-to-"),
  };
}

const isoDay = (date: Date) => date.toLocaleDateString("sv");

export function PeriodChoice() {
  const { query, filter } = usePlace();
  const options = [...Object.keys(PERIODS), DATES];
  return (
    <>
      <Choice name="period" label="Period" any="Last 24 hours" options={options} />
      {query.period === DATES &&
        Object.entries({ first: "First day", last: "Last day" }).map(([name, label]) => (
          <input
            key={name}
            type="date"
            aria-label={label}
            value={query[name] ?? isoDay(day(0))}
            onChange={({ target: { value } }) => value && filter({ [name]: value })}
          />
        ))}
    </>
  );
}
