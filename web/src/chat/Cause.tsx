import { useSession } from "../ui/session";

/** The server's own words for a failure. Only an admin can do anything with them. */
export function Cause({ error }: { error?: string | null }) {
  if (!useSession().now?.user?.admin || !error) return null;
  return (
    <details className="muted small">
      <summary>Details for admins</summary>
      <p className="text mono">{error}</p>
    </details>
  );
}
