import gc

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field

from actors import Agent, App, rpc
from actors.agent.definition.state_codec import StateCodec
from actors.errors import CallFailed, InvalidInput, SetupError, StoredDataError
from actors.testing import Sandbox
from tests.apps.lab.app import Game, Lab, Locked

MB = 1024 * 1024


def test_a_large_state_is_checked_too_and_the_collector_runs_on():
    class Pile(BaseModel):
        items: list = []

    codec, pile = StateCodec(Pile), Pile(items=["x" * MB])
    assert codec.parse(codec.dump(pile)) == pile
    pile.items.append((1, 2))
    with pytest.raises(InvalidInput, match="a tuple would come back as a list"):
        codec.dump(pile)
    assert gc.isenabled()


async def test_client_writes_are_opt_in(stack, name):
    writer, other = await stack.connect(Locked, name), await stack.connect(Locked, name)

    await writer.set_state({"credits": 999})

    assert "client_writes" in await anext(writer.state_errors())
    assert await other.call("read") == 5
    assert writer.state == other.state == {"credits": 5}


async def test_a_client_write_reaches_the_others(stack, lab, name):
    other = await stack.connect(Lab, name)

    await lab.set_state(lab.state | {"count": 3})

    await other.wait_for_state(lambda state: state["count"] == 3)


@pytest.mark.parametrize(
    ("count", "reason"), [(-1, "cannot be negative"), ("many", "count: Input should be")]
)
async def test_a_refused_write_is_undone_on_the_client(stack, lab, name, count, reason):
    await lab.call("add", 3)

    await lab.set_state(lab.state | {"count": count})

    assert reason in await anext(lab.state_errors())
    assert lab.state["count"] == (await lab.call("read"))["count"] == 3


async def test_two_writers_end_with_the_same_state(stack, lab, name):
    other = await stack.connect(Lab, name)

    await lab.set_state(lab.state | {"count": 1})
    await other.set_state(other.state | {"count": 2})

    for client in (lab, other, lab):
        stored = await client.call("read")
    assert lab.state == other.state == stored


async def test_large_state_survives_and_oversize_state_is_refused(stack, lab, name):
    await lab.call("fill", 5 * MB)
    await stack.crash(Lab, name)
    assert (await lab.call("read"))["text"] == "é" * (5 * MB // 2)

    with pytest.raises(CallFailed, match=r"is 9,437,\d+ bytes; limits.state_bytes is 8,388,608"):
        await lab.call("fill", 9 * MB)

    assert len(lab.state["text"]) == 5 * MB // 2
    assert len((await lab.call("read"))["text"]) == 5 * MB // 2


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("nan", "NaN"),
        ("nested infinity", "infinity"),
        ("object", "not JSON"),
        ("wrong type", "text: Input should be a valid string"),
        ("constraint", "count: Input should be greater"),
    ],
)
async def test_state_that_could_not_be_read_again_is_refused(roost, how, message):
    lab = await roost.connect(Lab)
    await lab.call("add", 1)

    with pytest.raises(CallFailed, match=message):
        await lab.call("spoil", how)

    assert await lab.call("read") == {"count": 1, "log": [], "text": "", "ratio": None}


async def test_text_that_looks_like_nan_is_text(roost):
    await Lab.named("a").note(["NaN", "Infinity", None])

    assert (await Lab.named("a").read()).log == [["NaN", "Infinity", None]]


async def test_each_connection_sees_only_its_own_view(stack, name):
    ada = await stack.connect(Game, name, query={"player": "ada"})
    bob = await stack.connect(Game, name, query={"player": "bob"})
    seen_by_bob = bob.states()

    await ada.call("deal", "ada", "aces")
    await ada.call("deal", "bob", "twos")

    assert ada.state["hands"] == {"ada": "aces"}
    assert [(await anext(seen_by_bob))["hands"] for _ in range(2)] == [{}, {"bob": "twos"}]


async def test_a_write_of_a_view_leaves_what_it_did_not_show(roost):
    ada = await roost.connect(Game, query={"player": "ada"})
    bob = await roost.connect(Game, query={"player": "bob"})
    await ada.call("deal", "ada", "aces")

    await bob.set_state({"pot": 10, "hands": {}})
    await ada.wait_for_state(lambda state: state == {"pot": 10, "hands": {"ada": "aces"}})

    await bob.set_state({"pot": 10, "hands": {"ada": "twos"}})
    assert "may not set hands" in await anext(bob.state_errors())
    assert bob.state == {"pot": 10, "hands": {}}


def profile_app(model, **settings):
    class Profile(Agent[model]):
        @rpc
        def read(self) -> dict:
            return self.state.model_dump()

    for name, value in settings.items():
        setattr(Profile, name, value)
    return App([Profile]), Profile


class First(BaseModel):
    name: str = "Ada Lovelace"


class Second(BaseModel):
    first: str = ""
    last: str = ""


class Numbered(BaseModel):
    name: int = 0


@pytest.mark.parametrize(
    ("model", "message"), [(Second, "has no field name"), (Numbered, "name: Input should be")]
)
async def test_stored_state_that_no_longer_fits_is_left_alone(model, message):
    old, old_class = profile_app(First)
    new, new_class = profile_app(model)
    async with Sandbox(old) as roost:
        await old_class.named("a").read()
        await roost.restart(new)

        with pytest.raises(StoredDataError, match=f"{message}.*migrate_state"):
            await new_class.named("a").read()

        await roost.restart(old)
        assert await old_class.named("a").read() == {"name": "Ada Lovelace"}


async def test_state_migrates_one_version_at_a_time_and_once():
    versions = []

    def migrate_state(self, data, version):
        versions.append(version)
        if version == 1:
            return dict(zip(("first", "last"), data["name"].split(), strict=True))
        return data | {"last": data["last"].upper()}

    old, old_class = profile_app(First)
    new, new_class = profile_app(Second, state_version=3, migrate_state=migrate_state)
    async with Sandbox(old) as roost:
        await old_class.named("a").read()
        for _ in range(2):
            await roost.restart(new)
            assert await new_class.named("a").read() == {"first": "Ada", "last": "LOVELACE"}
        assert versions == [1, 2]

        await roost.restart(old)
        with pytest.raises(StoredDataError, match="has version 3, but state_version is 1"):
            await old_class.named("a").read()


async def test_clients_see_aliases_and_computed_fields():
    class Cart(BaseModel, extra="forbid"):
        item_count: int = Field(2, alias="itemCount")

        @computed_field
        @property
        def total(self) -> int:
            return self.item_count * 10

    app, cls = profile_app(Cart, client_writes=True)
    async with Sandbox(app) as roost:
        client = await roost.connect(cls)
        assert client.state == {"itemCount": 2, "total": 20}
        await client.set_state({"itemCount": 3})
        await client.wait_for_state(lambda state: state == {"itemCount": 3, "total": 30})
        await roost.restart()
        assert await client.call("read") == {"item_count": 3, "total": 30}


class WithSecret(BaseModel):
    keys: list[SecretStr] = []


class WithExcluded(BaseModel):
    hidden: str = Field("", exclude=True)


class WithRequired(BaseModel):
    needed: int


@pytest.mark.parametrize(
    ("model", "message"),
    [(WithSecret, "asterisks"), (WithExcluded, "would be lost"), (WithRequired, "needs a default")],
)
def test_a_state_model_that_would_lose_data_is_refused_at_start(model, message):
    with pytest.raises(SetupError, match=message):
        Sandbox(profile_app(model)[0])
