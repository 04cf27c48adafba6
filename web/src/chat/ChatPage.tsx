import type { ReactNode } from "react";
import { Logo, Problem, Status, ThemeButton } from "../ui/basics";
import { Account, SignIn } from "../ui/Identity";
import { useSession } from "../ui/session";
import "./chat.css";

type Props = {
  title: string;
  connection?: { status: string; refusal?: string };
  links?: ReactNode;
  aside?: ReactNode;
  children: ReactNode;
};

export function ChatPage({ title, connection, links, aside, children }: Props) {
  const { user, can_sign_in } = useSession().now ?? {};
  return (
    <div className="chat-page">
      <header className="brand">
        <Logo />
        <h1 className="nowrap">{title}</h1>
        {connection && <Status of={connection.status} />}
        <span className="grow" />
        {links}
        <Account />
        <ThemeButton />
      </header>
      <main>
        {connection?.refusal ? (
          <div className="column">
            <Problem error={connection.refusal} />
            {can_sign_in && (
              <div>
                <SignIn className="button primary" choose={Boolean(user)}>
                  {user ? "Sign in as someone else" : "Sign in"}
                </SignIn>
              </div>
            )}
          </div>
        ) : (
          children
        )}
      </main>
      {aside && !connection?.refusal && (
        <aside tabIndex={0}>
          <div className="stack">{aside}</div>
        </aside>
      )}
    </div>
  );
}
