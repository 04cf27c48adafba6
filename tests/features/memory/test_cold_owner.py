"""Memory on a real Redis, with an owner that has left it for the object store."""

from actors import App, ChatAgent, Memory, Threads
from tests.support.tiers import TieredSandbox


class Assistant(ChatAgent):
    features = (Memory(),)


class Home(Threads[Assistant]): ...


async def test_a_cold_owner_is_read_where_it_is_and_woken_for_a_change(redis_url, tmp_path):
    async with TieredSandbox(App([Home]), redis_url, str(tmp_path / "objects")) as roost:
        home = Home.named("ada")
        thread = Assistant.named(await home.create_thread(), owner=home)
        await thread.add_memory("Is vegan.")
        await roost.freeze(Home, "ada")

        assert [each.text for each in await thread.list_memories()] == ["Is vegan."]
        assert await roost.is_cold(Home, "ada")
        await thread.add_memory("Has a cat.")
        assert [each.text for each in await thread.list_memories()] == ["Is vegan.", "Has a cat."]
