import { useState } from "react";
import { basePath } from "./base";
import { checkSession, expectedUser } from "./session";

/** Options for `useAgent` that reach this page's own server, and the socket's status. */
export function useConnection(kind: string, name: string) {
  const [status, setStatus] = useState("connecting");
  const [refusal, setRefusal] = useState<string>();
  const user = expectedUser();
  const options = {
    agent: kind,
    // The client puts the name into the URL as it is.
    name: encodeURIComponent(name),
    host: location.host + basePath,
    protocol: location.protocol === "https:" ? ("wss" as const) : ("ws" as const),
    query: user ? { _user: user } : undefined,
    minReconnectionDelay: 500,
    onOpen: () => setStatus("connected"),
    onClose() {
      setStatus("reconnecting");
      void checkSession();
    },
    // The server answers `@me` with the user's own name.
    onIdentityChange: () => {},
    onConnectionError: (error: { reason: string }) =>
      setRefusal(error.reason || "The server closed the connection."),
  };
  return { options, status: refusal ? "refused" : status, refusal };
}
