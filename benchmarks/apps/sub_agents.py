from actors import App, ChatAgent


class Researcher(ChatAgent):
    """Finds things out."""


class Lead(ChatAgent):
    tools = (Researcher.as_tool(),)


app = App([Lead])
