// Who this page belongs to. A page serves one user from when it loads until it is loaded again.

import { useSyncExternalStore } from "react";
import { inApp } from "./base";

export type User = { id: string; name: string; roles: string[]; admin: boolean };

/** What `/auth/identity` gives. */
export type Identity = { user: User | null; can_sign_in: boolean; can_sign_out: boolean };

type Session = {
  /** Who was signed in when the page loaded. */
  first?: Identity;
  now?: Identity;
  unreachable?: boolean;
  signedOut?: boolean;
};

const CHECK_MILLISECONDS = 3000;

const listeners = new Set<() => void>();
const otherTabs = new BroadcastChannel("roost-session");
let session: Session = {};
let [asked, answered] = [0, 0];

export function useSession() {
  return useSyncExternalStore(subscribe, () => session);
}

/** The user whom the page loaded for. The server refuses a request that now comes from another. */
export const expectedUser = () => session.first?.user?.id;

export function watchSession() {
  const checkIfShown = () => document.hidden || checkSession();
  void checkSession().then(() => otherTabs.postMessage(null));
  otherTabs.onmessage = checkSession;
  document.addEventListener("visibilitychange", checkIfShown);
  setInterval(checkIfShown, CHECK_MILLISECONDS);
}

/** Call this at any sign that the session has changed, such as a refusal. */
export async function checkSession() {
  const number = ++asked;
  const now: Identity | undefined = await fetch(inApp("/auth/identity"))
    .then((response) => (response.ok ? response.json() : undefined))
    .catch(() => {});
  if (!now) return session.first || update({ unreachable: true });
  if (number < answered) return;
  answered = number;
  if (JSON.stringify(now) !== JSON.stringify(session.now))
    update({ first: session.first ?? now, now, unreachable: false });
}

export async function signOut() {
  const response = await fetch(inApp("/auth/logout"), { method: "POST" }).catch(() => {});
  if (!response?.ok) throw new Error("You are still signed in, because the server did not answer.");
  answered = ++asked;
  update({ now: { ...(session.now as Identity), user: null }, signedOut: true });
  otherTabs.postMessage(null);
}

/** It leads back to this very place. With `choose`, it does not go straight to the provider. */
export function signInUrl({ choose = false } = {}) {
  const next = encodeURIComponent(location.pathname + location.search + location.hash);
  return inApp(`/auth/login?${choose ? "with=token&" : ""}next=${next}`);
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

function update(changes: Session) {
  session = { ...session, ...changes };
  for (const listener of listeners) listener();
}
