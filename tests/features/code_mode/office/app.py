from actors import App, ChatAgent, ClientFiles, CodeMode, Skills, python_tool, tool


class Office(ChatAgent):
    features = (CodeMode(), ClientFiles(), Skills("skills"))
    tools = (python_tool(packages=[]),)

    @tool(approval=True)
    def sign(self, text: str) -> str:
        return f"signed {text}"


app = App([Office])
