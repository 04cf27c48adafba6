import pytest

from actors import App
from actors.testing import Sandbox
from tests.support.voice import Phone, Speech


@pytest.fixture
def dial(exits):
    """Gives a sandbox with the class, and a phone that is in a call with one of its agents."""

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
