import { useEffect, useEffectEvent } from "react";
import { useAction } from "../ui/actions";
import { Empty, Problem } from "../ui/basics";
import { linkTo } from "./place";
import type { Threads } from "./useThreads";

/** With no chat in the address, this opens a blank one. */
export function Start({ threads }: { threads: Threads }) {
  const { error, run } = useAction();
  const open = useEffectEvent(() =>
    run(async () => {
      const id = await threads.blank();
      if (!/^#\/./.test(location.hash)) location.replace(linkTo(id));
    }),
  );
  const isLoaded = Boolean(threads.list);
  useEffect(() => {
    if (isLoaded) void open();
  }, [isLoaded]);
  return (
    <div className="column">{error ? <Problem error={error} /> : <Empty title="Loading…" />}</div>
  );
}
