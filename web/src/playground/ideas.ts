import {
  AlarmClock,
  Database,
  type LucideIcon,
  Moon,
  Phone,
  RefreshCw,
  Stamp,
  Users,
  Waves,
  Workflow,
} from "lucide-react";
import type { ReactNode } from "react";
import * as demos from "./demos";

export type Idea = {
  kind: string;
  title: string;
  icon: LucideIcon;
  about: string;
  // biome-ignore lint/suspicious/noExplicitAny: each demo knows its own agent's state
  Demo: (props: demos.Props<any>) => ReactNode;
};

export const IDEAS: Idea[] = [
  {
    kind: "state",
    title: "State",
    icon: RefreshCw,
    Demo: demos.State,
    about: "Stored at each change, and sent to every client. Open a second tab to see it.",
  },
  {
    kind: "connections",
    title: "Connections",
    icon: Users,
    Demo: demos.Connections,
    about: "The agent knows who is there. Sockets outlive its process.",
  },
  {
    kind: "calls",
    title: "Calls",
    icon: Phone,
    Demo: demos.Calls,
    about: "Arguments are checked, and a call that raises changes nothing.",
  },
  {
    kind: "streaming",
    title: "Streaming",
    icon: Waves,
    Demo: demos.Streaming,
    about: "Each value arrives once it is stored. A crash ends the stream with an error.",
  },
  {
    kind: "sql",
    title: "SQL",
    icon: Database,
    Demo: demos.Sql,
    about: "Each agent has a SQLite database, which commits with its state.",
  },
  {
    kind: "schedules",
    title: "Schedules",
    icon: AlarmClock,
    Demo: demos.Schedules,
    about: "Set the alarm, then kill the agent. It still rings.",
  },
  {
    kind: "sleep",
    title: "Sleep",
    icon: Moon,
    Demo: demos.Sleep,
    about: "After three idle seconds its process ends, and the socket stays open.",
  },
  {
    kind: "workflow",
    title: "Workflow",
    icon: Workflow,
    Demo: demos.Workflow,
    about: "Steps are retried and remembered. A run goes on while its agent is dead.",
  },
  {
    kind: "approval",
    title: "Approval",
    icon: Stamp,
    Demo: demos.Approval,
    about: "A run waits for a person for as long as it takes.",
  },
];
