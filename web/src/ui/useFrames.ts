import { useEffect, useState } from "react";
import type { Socket } from "./offline";

/**
 * Folds the socket's frames of one type into a value. Call it beside `useAgent`, and not below a
 * `<Suspense>`, or it misses the frames that come first. `apply` must not change between renders.
 */
export function useFrames<Frame, Value>(
  socket: Socket,
  type: string,
  apply: (value: Value | undefined, frame: Frame) => Value,
) {
  const [value, setValue] = useState<Value>();
  useEffect(() => {
    function listen({ data }: MessageEvent) {
      if (typeof data === "string" && data.startsWith(`{"type":"${type}"`))
        setValue((old) => apply(old, JSON.parse(data)));
    }
    socket.addEventListener("message", listen);
    return () => socket.removeEventListener("message", listen);
  }, [socket, type, apply]);
  return [value, setValue] as const;
}
