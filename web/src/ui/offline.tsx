// The client keeps what is sent while its socket is closed, and sends it whenever that opens again.
// Nobody could tell whether such an action is done, so the pages refuse it.
import { WifiOff } from "lucide-react";
import { useCallback, useSyncExternalStore } from "react";

export type Socket = {
  readyState: number;
  retryCount: number;
  addEventListener: WebSocket["addEventListener"];
  removeEventListener: WebSocket["removeEventListener"];
};

/** A page that has only just loaded is still on its first try, which is no reason to refuse. */
const isConnected = (socket: Socket) => socket.readyState === WebSocket.OPEN || !socket.retryCount;

export function requireConnection(socket: Socket) {
  if (!isConnected(socket))
    throw new Error("Nothing was sent, because there is no connection. Try again once it is back.");
}

export function useConnected(socket: Socket) {
  const subscribe = useCallback(
    (changed: () => void) => {
      const done = new AbortController();
      for (const type of ["open", "close"])
        socket.addEventListener(type, changed, { signal: done.signal });
      return () => done.abort();
    },
    [socket],
  );
  return useSyncExternalStore(subscribe, () => isConnected(socket));
}

export function Offline({ socket }: { socket: Socket }) {
  if (useConnected(socket)) return null;
  return (
    <p role="status" className="notice warn">
      <WifiOff />
      Not connected, so this page may be out of date. It keeps trying.
    </p>
  );
}
