"""A chat agent in code mode, with one tool that the model calls directly for comparison."""

from actors import App, ChatAgent, CodeMode, python_tool, tool


@tool(idempotent=True)
async def nothing() -> str:
    return "nothing"


async def double(n: int) -> int:
    return 2 * n


class Coder(ChatAgent):
    features = (CodeMode(direct=["nothing", "run_python"]),)
    tools = (nothing, double, python_tool(packages=[]))


app = App(name="benchmarks", agents=[Coder])
