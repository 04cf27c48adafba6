// A page around Cloudflare's unmodified voice hooks. `window.voice` is what the hook last gave.
import { useVoiceAgent, useVoiceInput } from "agents/voice/react";
import { createElement } from "react";
import { createRoot } from "react-dom/client";

const { dictation, ...options } = Object.fromEntries(new URLSearchParams(location.search));
const useVoice = dictation ? useVoiceInput : useVoiceAgent;

function Page() {
  window.voice = useVoice(options);
  return null;
}

createRoot(document.body.appendChild(document.createElement("div"))).render(createElement(Page));
