// What the server says, in words for the person who chats.
import type { Ending } from "./endings";

/** `get_weather` is "Get weather", and an MCP server's `notes__add_note` is "Notes: add note". */
export function inWords(name: string) {
  const words = name.replace("__", ": ").replaceAll("_", " ").trim();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export function failureText({ error = "", errorCode }: Ending) {
  // The app's author wrote a `UserError` for this reader.
  if (errorCode === "user_error") return error;
  if (errorCode === "too_many") return "A usage limit has been reached. Please try again later.";
  const reference = /\(id (\w+)\)/.exec(error)?.[1];
  const quote = reference ? ` If you ask for help, quote ${reference}.` : "";
  return `Something went wrong, and the assistant could not finish its answer.${quote}`;
}

export function refusalText(error = "") {
  if (error.includes("message_bytes"))
    return "This message is too long to send. Shorten it, or send it in parts.";
  if (error.includes("readonly")) return "You can read this chat, but not change it.";
  if (error.includes("waiting for approval")) return "This has already been decided.";
  if (error.startsWith("Internal error")) return failureText({ error });
  return error;
}
