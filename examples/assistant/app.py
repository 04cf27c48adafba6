"""Threads, memory, documents, sub-agents and Python. Run it with `roost dev examples/assistant`."""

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
    Voice,
    built_in_page,
    python_tool,
    tool,
)


class Researcher(ChatAgent):
    """Researches one question in the user's documents. Ask once for each question."""

    instructions = "Search the documents, if there are any. Answer briefly, and name your sources."
    features = (Knowledge(),)


class Assistant(ChatAgent):
    instructions = (
        "You are a helpful assistant. Answer briefly. Answer general questions directly, with no "
        "tool. Call remember only for a fact about the user. When asked for a file, call save_file."
        " When asked to research, call ask_researcher for each topic. You can make charts: when "
        "asked for one, only call run_python, with code that uses csv and matplotlib, not pandas."
    )
    features = (Memory(), Knowledge(), Voice())
    tools = (Researcher.as_tool(), python_tool())  # Python runs only on Linux, with bubblewrap.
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
