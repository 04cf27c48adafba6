"""The starter's page, for a chat that a test can fill and look into."""

from actors import App, ChatAgent, Owner, built_in_page, tool


class Deputy(ChatAgent):
    @tool(approval=True)
    def book(self) -> str:
        return "It is booked."

    @tool
    def sign(self) -> bytes:
        return b"%PDF-1.7"


class Assistant(ChatAgent):
    access = Owner()
    tools = (Deputy.as_tool(), Deputy.as_tool("ask_later", background=True))

    @tool
    def get_weather(self, city: str) -> str:
        self.kv["calls"] = self.kv.get("calls", 0) + 1
        return f"{city} is sunny, by call {self.kv['calls']}."

    @tool(approval=True)
    def cancel_reminders(self) -> str:
        return "They are cancelled."

    def say_all(self, texts: list[str]) -> None:
        for text in texts:
            self.say(text)


app = App(name="chat", agents=[Assistant], static=built_in_page("starter"))


@app.api.post("/api/say")
async def say(texts: list[str]) -> None:
    await Assistant.named("developer").say_all(texts)
