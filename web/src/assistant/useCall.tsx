import { useVoiceAgent } from "agents/voice/react";
import { Mic, PhoneOff } from "lucide-react";
import { useEffect, useState } from "react";
import { Problem } from "../ui/basics";
import { IconButton } from "../ui/IconButton";

const STATUS = {
  idle: "Connecting…",
  listening: "Listening…",
  thinking: "Thinking…",
  speaking: "Speaking…",
};

type Address = { agent: string; name: string; host: string; query?: Record<string, string> };

/** A microphone for a chat. Its socket is open only during a call. */
export function useCall({ agent, name, host, query }: Address) {
  const [enabled, setEnabled] = useState(false);
  const [endedBy, setEndedBy] = useState<string | null>(null);
  const voice = useVoiceAgent({ agent, name, host, query, enabled });
  const { connected, status, error, startCall } = voice;

  function toggle(on: boolean, cause: string | null = null) {
    setEnabled(on);
    setEndedBy(cause);
  }
  useEffect(() => {
    if (connected) void startCall();
  }, [connected]);
  // The server gives a cause whenever it ends a call. After a reconnect, `idle` comes with none.
  useEffect(() => {
    const hasEnded = connected && status === "idle";
    if (error && (hasEnded || error.startsWith("Microphone"))) toggle(false, error);
  }, [status, error]);

  return {
    button: (
      <IconButton
        icon={enabled ? PhoneOff : Mic}
        label={enabled ? "End the call" : "Talk"}
        onClick={() => toggle(!enabled)}
      />
    ),
    notice: (
      <>
        <Problem error={enabled ? error : endedBy} />
        {enabled && (
          <p role="status" className="working muted">
            {STATUS[connected ? status : "idle"]}
          </p>
        )}
      </>
    ),
  };
}
