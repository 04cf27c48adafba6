import ast

from actors import App, ChatAgent, Owner
from tests.ingress.plain_http.desk.app import sign_in
from tests.support.docs import examples


class Assistant(ChatAgent):
    access = Owner()

    def on_chat(self, reply):
        return f"Hello from {self.name}."


async def test_the_examples_run(serve_on_port, capsys):
    roost = await serve_on_port(App([Assistant], auth=sign_in), production=True)
    names = {"Assistant": Assistant, "url": roost.url, "token": "ada"}
    for page in ("http.md", "agent-as-model.md"):
        [code] = examples(page)
        await eval(compile(code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    assert capsys.readouterr().out == "Hello from a."
    assert names["answer"].choices[0].message.content == "Hello from ada."
