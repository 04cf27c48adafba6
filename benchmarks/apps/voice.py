from actors import App, ChatAgent, Voice


class Guide(ChatAgent):
    features = (Voice(),)


app = App([Guide])
