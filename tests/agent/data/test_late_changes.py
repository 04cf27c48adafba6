"""A turn that comes back from `released()` must not undo what other turns did meanwhile."""

import pytest

from actors import Agent, App
from actors.errors import CallFailed
from actors.testing import Sandbox


class Cart(Agent):
    async def add_slowly(self, meanwhile: str, reads_again: bool = False) -> None:
        items = self.kv.setdefault("items", [])
        async with self.released():
            await getattr(Cart.named(self.name), meanwhile)()
        (self.kv["items"] if reads_again else items).append("slow")

    def add(self) -> None:
        self.kv["items"].append("quick")

    def empty(self) -> None:
        del self.kv["items"]

    def read(self) -> list[str] | None:
        return self.kv.get("items")


@pytest.fixture
async def cart():
    async with Sandbox(App([Cart])):
        yield Cart.named("a")


@pytest.mark.parametrize(("meanwhile", "left"), [("add", ["quick"]), ("empty", None)])
async def test_a_stale_value_is_not_written_back(cart, caplog, meanwhile, left):
    with pytest.raises(CallFailed):
        await cart.add_slowly(meanwhile)

    assert await cart.read() == left
    assert "Read it again" in caplog.text


async def test_a_value_that_nobody_changed_or_that_was_read_again_is_stored(cart):
    await cart.add_slowly("read")
    await cart.add_slowly("add", reads_again=True)

    assert await cart.read() == ["slow", "quick", "slow"]
