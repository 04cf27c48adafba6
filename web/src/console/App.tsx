import {
  Activity,
  Bot,
  FlaskConical,
  Inbox,
  ListTree,
  Mail,
  Plug,
  ScrollText,
  Server,
  ShieldCheck,
  Workflow,
} from "lucide-react";
import { lazy, Suspense } from "react";
import { type Approval, Approvals } from "../ui/Approvals";
import { Empty } from "../ui/basics";
import { change, useLive } from "../ui/http";
import { Boundary } from "../ui/mount";
import { Heading, Shell } from "../ui/Shell";
import { Agents } from "./Agents";
import { Audit } from "./Audit";
import { type AppDescription, api, to } from "./api";
import { Email } from "./Email";
import { Find, FindBox } from "./Find";
import { Gateway } from "./Gateway";
import { Logs } from "./Logs";
import { Mcp } from "./Mcp";
import { Nodes } from "./Nodes";
import { Notices } from "./Notices";
import { Pages } from "./paging";
import { AgentLink, Live, RunLink } from "./parts";
import { usePlace } from "./place";
import { Traces } from "./Traces";
import { Workflows } from "./Workflows";
import "./console.css";

const PAGES = [
  { path: "agents", title: "Agents", icon: Bot, View: Agents },
  { path: "workflows", title: "Workflows", icon: Workflow, View: Workflows },
  { path: "approvals", title: "Approvals", icon: Inbox, View: ApprovalInbox },
  { path: "gateway", title: "Gateway", icon: Activity, View: Gateway },
  { path: "models", title: "Models", icon: FlaskConical, View: lazy(() => import("./Models")) },
  { path: "mcp", title: "MCP", icon: Plug, View: Mcp },
  { path: "email", title: "Email", icon: Mail, View: Email },
  { path: "traces", title: "Traces", icon: ListTree, View: Traces },
  { path: "logs", title: "Logs", icon: ScrollText, View: Logs },
  { path: "audit", title: "Audit log", icon: ShieldCheck, View: Audit },
  { path: "nodes", title: "Nodes", icon: Server, View: Nodes },
];

/** How many approvals the API gives at once. */
const LISTED = 100;

export function App() {
  const { page, query } = usePlace();
  const app = useLive<AppDescription>(api("app")).data;
  const waiting = useLive<Approval[]>(api("approvals")).data?.length;
  const View = page === "find" ? Find : (PAGES.find(({ path }) => path === page)?.View ?? Missing);
  const sections = PAGES.map(({ path, title, icon }) => ({
    title,
    icon,
    href: to(path),
    current: path === page,
    count: path !== "approvals" ? 0 : waiting === LISTED ? `${LISTED}+` : waiting,
  }));
  return (
    <Shell name="Roost" note={app?.name} sections={sections} search={<FindBox />}>
      <Notices />
      <Boundary key={`${page} ${query.id}`}>
        <Suspense fallback={<Empty title="Loading…" />}>
          <View />
        </Suspense>
      </Boundary>
    </Shell>
  );
}

function ApprovalInbox() {
  const after = usePlace().query.from;
  const positionOf = (last?: Approval) => (last ? `${last.created},${last.id}` : null);
  const decide = (id: string, approved: boolean, reason: string) =>
    change(api(`approvals/${encodeURIComponent(id)}/${approved ? "approve" : "reject"}`), {
      reason,
    });
  const origin = ({ run, holder }: Approval) =>
    run ? <RunLink id={run} /> : <AgentLink id={holder} />;
  return (
    <>
      <Heading
        title="Approvals"
        about="What waits for a person, from workflows and tools. Oldest first."
      />
      <Live<Approval[]> url={api("approvals", { after })}>
        {(waiting) => (
          <>
            <Approvals waiting={waiting} decide={decide} origin={origin} />
            <Pages next={positionOf(waiting[LISTED - 1])} />
          </>
        )}
      </Live>
    </>
  );
}

const Missing = () => <Heading title="There is no such page" about="Choose one of the sections." />;
