"""A sandbox with real models, and its recordings. The model here is behind a real port."""

import shutil
import subprocess
import sys

import pytest

from actors import App, ChatAgent, Secret, Settings, tool
from actors.errors import OutcomeUnknown, RoostError, SetupError
from actors.testing import Call, Failure, Pause, Sandbox
from tests.support.paths import REPO
from tests.support.served_model import served_model
from tests.support.server import free_port

pytestmark = pytest.mark.slow

KEY, PASSWORD = "sk-the-providers-key", "open sesame now"


class Clerk(ChatAgent):
    @tool
    def password(self) -> str:
        return f"It is {Secret('DOOR').get()}."


app = App([Clerk])


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    monkeypatch.setenv("DOOR", PASSWORD)
    return free_port()


def models_at(port):
    url = f"http://127.0.0.1:{port}/v1"
    return {
        "default": {"engine": "openai", "model": "m", "base_url": url, "api_key_env": "SHOP_KEY"}
    }


async def test_answers_are_recorded_without_secrets_and_replayed(port, tmp_path, monkeypatch):
    options = {"models": models_at(port), "record": (file := tmp_path / "new" / "clerk.json")}
    async with served_model(port) as model, Sandbox(app, **options):
        model.will(Call("password")).otherwise = lambda request: request.last["content"]
        said = await Clerk.named("a").ask("The password?")

    assert said == "It is [hidden]."
    assert not any(word in file.read_text() for word in (KEY, "sesame"))

    monkeypatch.delenv("SHOP_KEY")
    monkeypatch.setenv("DOOR", "another one in CI")
    async with Sandbox(app, **options):
        assert await Clerk.named("b").ask("The password?") == said
    with pytest.raises(SetupError, match="Delete the file"):
        async with Sandbox(app, record=file):
            with pytest.raises(RoostError):
                await Clerk.named("b").ask("Something else?")


async def test_a_refused_key_is_not_recorded(port, tmp_path):
    file = tmp_path / "clerk.json"
    async with served_model(port) as model, Sandbox(app, models=models_at(port), record=file):
        model.otherwise = lambda request: Failure(f"{KEY} is wrong.", 401)
        with pytest.raises(RoostError):
            await Clerk.named("a").ask("Hello")

    assert not file.exists()


async def test_an_unfinished_answer_is_not_recorded(port, tmp_path):
    file, settings = tmp_path / "clerk.json", Settings(limits={"call_seconds": 0.3})
    sandbox = Sandbox(app, settings, models=models_at(port), record=file)
    async with served_model(port) as model, sandbox:
        model.will(pause := Pause())
        with pytest.raises(OutcomeUnknown):
            await Clerk.named("a").ask("Hello")
        await pause.reached()

    assert not file.exists()


async def test_a_recording_that_is_missing_or_damaged_is_named(tmp_path):
    with pytest.raises(SetupError, match="does not exist"):
        async with Sandbox(app, record=tmp_path / "a.json"):
            pass
    (tmp_path / "a.json").write_text("[")
    with pytest.raises(SetupError, match="not a recording"):
        async with Sandbox(app, record=tmp_path / "a.json"):
            pass


def test_the_example_passes_on_its_recording_and_fails_when_the_agent_changes(tmp_path):
    def run():
        return subprocess.run([sys.executable, folder / "evaluate.py"], capture_output=True)

    folder = shutil.copytree(REPO / "examples" / "evals", tmp_path / "evals")
    assert (folder / "recording.json").exists()
    assert (result := run()).returncode == 0, result.stderr
    (folder / "app.py").write_text((folder / "app.py").read_text().replace("shipped", "lost"))
    assert b"Delete the file" in run().stderr
