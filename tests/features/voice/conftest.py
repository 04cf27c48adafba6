import json

import httpx2
import pytest

from actors import App
from actors.features.voice.sound import to_wav
from actors.testing import Sandbox
from tests.support.voice import Phone, detector_folder, silence


class Speech:
    """Stands before the scripted model, and notes what is said and heard."""

    def __init__(self, model):
        self.said, self.heard = [], []
        self.seconds = 0.05
        self.refusal = None
        self._answer = model._other_task
        model._other_task = self._speak_or_pass

    def _speak_or_pass(self, http):
        if not http.url.path.endswith("speech"):
            self.heard.append(http.content)
            return self._answer(http)
        if self.refusal:
            return self.refusal
        self.said.append(json.loads(http.content)["input"])
        return httpx2.Response(200, content=to_wav(silence(self.seconds)))


@pytest.fixture
def dial(exits, monkeypatch):
    """Gives a sandbox with the class, and a phone that is in a call with one of its agents."""
    monkeypatch.syspath_prepend(detector_folder())

    async def dial(cls, *, start=True, **options):
        roost = await exits.enter_async_context(Sandbox(App([cls])))
        roost.speech = Speech(roost.model)
        phone = Phone(await roost.connect(cls, **options))
        exits.push_async_callback(phone.close)
        if start:
            await phone.start()
            roost.speech.said.clear()
            roost.speech.heard.clear()
        return roost, phone

    return dial
