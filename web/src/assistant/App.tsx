import { useAgent } from "agents/react";
import { Brain, Folder, MessagesSquare } from "lucide-react";
import { useState } from "react";
import { ChatPage } from "../chat/ChatPage";
import { useDocuments } from "../chat/useDocuments";
import { useConnection } from "../ui/connection";
import { Files } from "./Files";
import { Memory } from "./Memory";
import { usePlace } from "./place";
import { Sidebar } from "./Sidebar";
import { Start } from "./Start";
import { Thread } from "./Thread";
import { useThreads } from "./useThreads";
import "./assistant.css";

/** A wide screen always shows the list of chats. A narrow one shows one thing at a time. */
const PANELS = { Chats: MessagesSquare, Files: Folder, Memory: Brain };

export function App() {
  const connection = useConnection("home", "@me");
  const home = useAgent(connection.options);
  const [threads, shared] = [useThreads(home), useDocuments(home)];
  const { threadId, messageId } = usePlace();
  const [panel, setPanel] = useState<string>();

  const toggles = Object.entries(PANELS).map(([name, Icon]) => (
    <button
      key={name}
      type="button"
      className={`quiet toggle ${name.toLowerCase()}-toggle`}
      aria-pressed={panel === name}
      onClick={() => setPanel(panel === name ? undefined : name)}
    >
      <Icon />
      <span className="unless-narrow">{name}</span>
    </button>
  ));
  return (
    <ChatPage title="Assistant" connection={connection} links={toggles}>
      <div className="assistant" data-panel={panel}>
        <Sidebar
          threads={threads}
          onOpen={() => setPanel((old) => (old === "Chats" ? undefined : old))}
        />
        {threadId ? (
          <Thread key={threadId} id={threadId} found={messageId} threads={threads}>
            {(own) =>
              panel === "Files" && <Files own={own} shared={{ agent: home, documents: shared }} />
            }
          </Thread>
        ) : (
          <Start threads={threads} />
        )}
        {panel === "Memory" && <Memory home={home} />}
      </div>
    </ChatPage>
  );
}
