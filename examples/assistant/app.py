"""An assistant with threads, memory and documents. Run it with `roost dev examples/assistant`."""

from actors import (
    ApiKeys,
    App,
    ChatAgent,
    Knowledge,
    Memory,
    Owner,
    Secret,
    Threads,
    ToolContext,
    User,
    built_in_page,
    tool,
)


class Assistant(ChatAgent):
    instructions = (
        "You are a helpful assistant. Answer briefly. Answer general questions directly, with no "
        "tool. Call remember only for a fact about the user. When asked for a file, call save_file."
    )
    features = (Memory(), Knowledge())
    overlap = "steer"
    temperature = 0.2

    @tool
    async def save_file(self, name: str, text: str, context: ToolContext) -> str:
        """Write a text file for the user to download. Use it only when asked for a file."""
        file = await self.files.put(f"written/{name}", text.encode())
        context.reply.file(self.files.url(file.path), file.media_type)
        return "Saved. The user sees a link to it."


class Home(Threads[Assistant]):
    access = Owner()
    features = (Memory(), Knowledge())


app = App(
    name="assistant",
    agents=[Home],
    static=built_in_page("assistant"),
    auth=ApiKeys({Secret("ALICE_KEY"): User("alice")}),
)
