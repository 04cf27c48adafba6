// Cloudflare's AIChatAgent, written the way that its documentation shows.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { AIChatAgent } from "@cloudflare/ai-chat";
import { routeAgentRequest } from "agents";
import { convertToModelMessages, streamText } from "ai";

export class Talker extends AIChatAgent {
  async onChatMessage() {
    const model = createOpenAICompatible({ name: "scripted", baseURL: this.env.MODEL_URL })("m");
    const messages = await convertToModelMessages(this.messages);
    return streamText({ model, messages }).toUIMessageStreamResponse();
  }
}

export default { fetch: (request, env) => routeAgentRequest(request, env) };
