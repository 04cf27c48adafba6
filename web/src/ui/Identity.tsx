import { LogOut, UserRound } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { useLocationProperty } from "wouter/use-browser-location";
import { Action } from "./actions";
import { Logo } from "./basics";
import { signInUrl, signOut, useSession } from "./session";

/** Shows the page only while the user for whom it loaded is the one who is signed in. */
export function SessionGate({ children }: { children: ReactNode }) {
  const { first, now, unreachable, signedOut } = useSession();
  const [before, user] = [first?.user, now?.user];
  const isSame = JSON.stringify(before) === JSON.stringify(user) && !signedOut;
  // Nothing of another user's is at stake after a first sign-in, or a new one by the same user.
  const reloads = Boolean(user) && !isSame && (!before || before.id === user?.id);
  useEffect(() => {
    if (reloads) location.reload();
  }, [reloads]);

  if (unreachable)
    return <Notice title="The server is not answering">This page keeps trying.</Notice>;
  if (!first || reloads) return null;
  if (isSame) return children;
  if (!user)
    return (
      <Notice
        title={signedOut ? "You have signed out" : "Your session has ended"}
        actions={<SignIn className="button primary" />}
      >
        Sign in to come back to this page.
      </Notice>
    );
  return (
    <Notice
      title={`You are now signed in as ${user.name}`}
      actions={
        <>
          <button type="button" className="primary" onClick={() => location.reload()}>
            Continue as {user.name}
          </button>
          <SignIn choose>Sign in as someone else</SignIn>
        </>
      }
    >
      That happened in another tab. This one showed another user's data, so it has been cleared.
    </Notice>
  );
}

const focus = (element: HTMLElement | null) => element?.focus();

function Notice(props: { title: string; actions?: ReactNode; children: ReactNode }) {
  useEffect(() => {
    document.title = props.title;
  }, [props.title]);
  return (
    <main className="card gate stack" tabIndex={-1} ref={focus}>
      <Logo />
      <h1>{props.title}</h1>
      <p className="muted">{props.children}</p>
      <div className="row">{props.actions}</div>
    </main>
  );
}

/** A link to sign in and come back to this place. */
export function SignIn(props: { choose?: boolean; className?: string; children?: ReactNode }) {
  const { choose, className = "button", children = "Sign in" } = props;
  const href = useLocationProperty(() => signInUrl({ choose }));
  return (
    <a className={className} href={href}>
      {children}
    </a>
  );
}

/** Who is signed in, with a way to sign out. To a visitor it offers sign-in. */
export function Account() {
  const { user, can_sign_in, can_sign_out } = useSession().now ?? {};
  if (!user) return can_sign_in && <SignIn />;
  return (
    <section className="account" aria-label="Account">
      <UserRound className="muted" />
      <span className="clip grow" title={user.id}>
        <span className="unseen">Signed in as </span>
        {user.name}
      </span>
      {can_sign_out && (
        <Action className="quiet" run={signOut}>
          <LogOut />
          <span className="unless-narrow">Sign out</span>
        </Action>
      )}
    </section>
  );
}
