// One timer for everything on the page that depends on the time.
import { useSyncExternalStore } from "react";

const listeners = new Set<() => void>();
setInterval(() => {
  for (const listener of listeners) listener();
}, 1000);

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** What `read` gives. It is asked every second, and a new answer draws the component again. */
export const useClock = <T extends string | number>(read: () => T) =>
  useSyncExternalStore(subscribe, read);
