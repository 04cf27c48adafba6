"""A value that Roost accepts comes back equal. Any other is refused, and the error says where."""

import asyncio
import copy
import dataclasses
import enum
import hashlib
import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, SecretStr, field_serializer

from actors import Agent, App, Workflow, rpc
from actors.agent.data.extra_fields import ExtraFields
from actors.agent.definition.signatures import Signature
from actors.agent.definition.state_codec import StateCodec
from actors.errors import CallFailed, InvalidInput
from actors.protocol.messages import Arguments
from actors.testing import Sandbox

PNG = b"\x89PNG"


class Colour(enum.Enum):
    RED = 1


class Item(BaseModel):
    name: str = ""
    weight: float | None = None


class Gift(Item):
    wrap: str = "red"


class Twin(Item):
    pass


class File(BaseModel):
    data: bytes = b""
    size: int = Field(0, serialization_alias="bytes")
    colour: Colour = Colour.RED


@dataclasses.dataclass
class Point:
    x: int
    label: Any = None


class Rounded(BaseModel):
    value: float = 0

    @field_serializer("value")
    def _round(self, value):
        return round(value, 1)


SIMPLE = st.none() | st.booleans() | st.integers() | st.text()
LEAVES = st.one_of(
    *(SIMPLE, st.floats(allow_nan=False), st.binary(), st.uuids(), st.dates(), st.times()),
    *(st.datetimes(timezones=st.sampled_from([None, UTC])), st.timedeltas()),
    st.decimals(allow_nan=False),
)


def nested(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.one_of(
            *(st.lists(inner), st.lists(inner).map(tuple), st.sets(LEAVES), st.frozensets(SIMPLE)),
            st.dictionaries(st.text() | LEAVES, inner),
        ),
        max_leaves=6,
    )


ITEMS = st.builds(Item, name=st.text(), weight=st.none() | st.floats(allow_nan=False))
ANY_ITEMS = ITEMS | st.builds(Gift) | st.builds(Twin)
FILES = st.builds(File, data=st.binary(), size=st.integers())

# For each name: the annotation, values that must arrive at another agent, and values that need not.
KINDS = {
    "anything": (Any, nested(LEAVES), nested(LEAVES | ANY_ITEMS | st.just(Colour.RED))),
    "items": (list[Item], st.lists(ITEMS), st.lists(ANY_ITEMS, min_size=1)),
    "by_number": (
        dict[int, Item],
        st.dictionaries(st.integers(), ITEMS),
        st.dictionaries(st.integers(), ANY_ITEMS),
    ),
    "file": (File | None, FILES, FILES),
    "blob": (bytes | None, st.binary(), st.binary()),
    "either": (str | date | bytes | None, st.text() | st.dates() | st.binary(), st.nothing()),
    "number": (float | None, st.floats(allow_nan=False), st.nothing()),
    "point": (
        Point | None,
        st.builds(Point, st.integers(), nested(LEAVES)),
        st.builds(Point, st.integers(), ANY_ITEMS),
    ),
    "rounded": (Rounded | None, st.none(), st.builds(Rounded, value=st.floats(0, 9))),
}
Everything = type(
    "Everything",
    (BaseModel,),
    {"__annotations__": {name: kind[0] for name, kind in KINDS.items()}}
    | dict.fromkeys(KINDS)
    | {"items": [], "by_number": {}},
)
SENT, SEEN = [], []
"""The value under test, and the values that came of it. These lists bypass Roost."""


class Keeper(Agent[Everything]):
    def put_in_state(self, field: str) -> None:
        setattr(self.state, field, copy.deepcopy(SENT[0]))

    def look_at_state(self, field: str) -> None:
        SEEN.append(getattr(self.state, field))

    def put_in_kv(self, key: str) -> None:
        self.kv[key] = SENT[0]

    def look_at_kv(self, key: str) -> None:
        SEEN.append(self.kv[key])

    def pass_on(self, kind: str, how: str) -> None:
        if how == "send":
            self.send(getattr(Keeper.named("other"), f"take_{kind}"), SENT[0])
        else:
            self.schedule(getattr(self, f"take_{kind}"), SENT[0], after=60)


def typed(name, annotation):
    """Give `Keeper` methods that take and give the type, and return a workflow that does both."""

    def take(self, value: annotation) -> None:
        SEEN.append(value)

    def give(self) -> annotation:
        return SENT[0]

    def stream(self) -> list[annotation]:
        yield from (None if name == "anything" else SENT[0], SENT[0])

    async def run(self, how: str, value: annotation = None) -> None:
        result = await self.step(name, give, None) if how == "step" else value
        await self.sleep("replay", 60)
        SEEN.append(result)

    for function in (take, give, stream):
        function.__name__ += f"_{name}"
        setattr(Keeper, function.__name__, function)
    return type("Flow", (Workflow,), {"run": run, "kind": name.replace("_", "-")})


FLOWS = {name: typed(name, kind[0]) for name, kind in KINDS.items()}
APP = App([Keeper], workflows=list(FLOWS.values()))


async def through(way, kind):
    """Send `SENT[0]` that way, with a restart where it is stored, and note what comes out."""
    async with Sandbox(APP) as roost:
        keeper = Keeper.named("a")
        if way in ("state", "kv"):
            await getattr(keeper, f"put_in_{way}")(kind)
            await roost.restart()
            await getattr(keeper, f"look_at_{way}")(kind)
        elif way == "argument":
            await getattr(keeper, f"take_{kind}")(SENT[0])
        elif way == "result":
            SEEN.append(await getattr(keeper, f"give_{kind}")())
        elif way == "stream":
            SEEN.append((await getattr(keeper, f"stream_{kind}")())[-1])
        elif way in ("job", "send"):
            await keeper.pass_on(kind, way)
            await roost.restart(down_for=61)
            await roost.settle()
        else:
            run = await FLOWS[kind].start(way, *SENT[: way == "input"])
            await roost.settle()
            await roost.restart(down_for=61)
            await roost.settle()
            if error := (await run.status()).error:
                raise InvalidInput(error)


CARRY_EVERYTHING = ("argument", "result", "stream", "job", "send", "input")


@pytest.mark.parametrize("way", [*CARRY_EVERYTHING, "state", "kv", "step"])
@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(KINDS)), st.data())
def test_a_value_comes_back_equal_or_is_refused_by_name(way, kind, data):
    _, carried, doubtful = KINDS[kind]
    must_arrive, value = data.draw(
        st.tuples(st.just(way in CARRY_EVERYTHING), carried) | st.tuples(st.just(False), doubtful)
    )
    SENT[:], SEEN[:] = [value], []
    try:
        asyncio.run(through(way, kind))
    except InvalidInput as error:
        assert not must_arrive, error
        assert ("value" if way == "input" else kind) in str(error)
    else:
        assert SEEN == SENT


class Basket(BaseModel):
    items: list[Item] = [Item(name="pen"), *(Item() for _ in range(5))]
    shelves: dict[int, Item] = {number: Item() for number in range(6)}
    score: float = 0
    notes: dict[str, Any] = {}
    tag: Annotated[str, AfterValidator(str.lower)] = ""
    logo: bytes = b""
    _cache: int = PrivateAttr(0)


CHANGES = {
    "subclass": (lambda s: s.items.append(Gift()), r"items\.6: a Gift .* an Item, without wrap"),
    "subclass in place": (lambda s: s.items.__setitem__(0, Gift(name="pen")), r"items\.0: a Gift"),
    "beside a dict": (lambda s: s.items.extend([{}, Gift()]), r"items\.7: a Gift"),
    "in a dict": (lambda s: s.shelves.update({9: Twin()}), r"shelves\.9: a Twin"),
    "infinity": (lambda s: setattr(s, "score", math.inf), "score: it is NaN or infinity"),
    "unknown key": (lambda s: s.items.append({"wrap": "red"}), r"items\.6\.wrap: "),
    "date": (lambda s: s.notes.update(at=date.max), r"notes\.at: a date .* a str"),
    "number key": (lambda s: s.notes.update(a={1: 2}), r"notes\.a\.1: .* another key"),
    "NaN for None": (lambda s: setattr(s.items[1], "weight", math.nan), r"items\.1\.weight: .*NaN"),
    "validator": (lambda s: setattr(s, "tag", "Loud"), "tag: a str .* another value"),
    "not text": (lambda s: setattr(s, "logo", PNG), "not JSON: logo: "),
    "no JSON at all": (lambda s: s.notes.update(a=[object()]), r"not JSON: notes\.a\.0: "),
}


class Shop(Agent[Basket]):
    def change(self, how: str) -> None:
        CHANGES[how][0](self.state)

    def harmless_changes(self) -> int:
        self.state._cache = 1
        self.state.items.append({"name": "ink"})
        self.state.items.append(Item(weight=2))
        return len(self.state.items)

    @rpc
    def largest(self, as_model: bool) -> Any:
        (row,) = self.sql("SELECT 1e999 AS weight")
        return [Item(**row) if as_model else row]

    @rpc
    def pair(self):
        return date(2027, 1, 2), Item()

    def keep(self, *things) -> None: ...

    def plan(self) -> None:
        self.schedule(self.keep, PNG, (1, Decimal("0.5")), after=timedelta(days=1))


@pytest.fixture
async def roost():
    async with Sandbox(App([Shop])) as roost:
        yield roost


@pytest.mark.parametrize("how", CHANGES)
async def test_a_state_that_would_change_fails_its_turn(roost, how):
    with pytest.raises(InvalidInput, match=CHANGES[how][1]):
        await Shop.named("a").change(how)
    assert await Shop.named("a").harmless_changes() == 8


@pytest.mark.parametrize("as_model", [False, True])
async def test_infinity_is_not_sent_to_a_client_as_null(roost, as_model):
    with pytest.raises(CallFailed, match=r"0\.weight: it is NaN or infinity"):
        await (await roost.connect(Shop)).call("largest", as_model)


async def test_clients_and_admins_still_get_json(roost):
    expected = ["2027-01-02", {"name": "", "weight": None}]
    assert await (await roost.connect(Shop)).call("pair") == expected
    answer = await roost.http.post("/_roost/api/agent/call?id=shop/a", json={"method": "pair"})
    assert answer.json() == {"result": expected}
    await Shop.named("a").plan()
    assert (await Shop.named("a").schedules())[0].args == ["iVBORw==", [1, "0.5"]]


async def test_a_state_that_its_validators_keep_changing_still_opens():
    class Before(BaseModel):
        name: str = "Ada"

    class After(BaseModel):
        name: Annotated[str, AfterValidator(lambda name: f"{name}!" if name else name)] = ""
        added: int = 0

    def version(model):
        class Card(Agent[model]):
            def read(self) -> None: ...

        return Card

    async with Sandbox(App([old := version(Before)])) as roost:
        await old.named("a").read()
        await roost.restart(App([new := version(After)]))
        await new.named("a").read()


def test_a_value_may_be_given_in_its_annotations_looser_forms_but_loses_nothing():
    def method(self, item: Item, numbers: list[int], word: SecretStr | None = None): ...

    signature = Signature(method)
    packed = signature.pack([{"name": "pen"}, (1, 2)], {})
    assert signature.parse(packed.positional, {})[0] == [Item(name="pen"), [1, 2]]
    for args, problem in (
        ([Item(), ["5"]], "numbers.0: Input should be a valid integer"),
        ([Gift(), []], "argument item of method .* a Gift would come back as an Item"),
        ([Item(), [], SecretStr("hush")], "argument word of method"),
    ):
        with pytest.raises(InvalidInput, match=problem):
            signature.pack(args, {})


async def test_a_schedule_from_on_start_keeps_the_id_that_it_had_as_json():
    class Clock(Agent):
        def on_start(self):
            self.schedule(self.tick, (1, 2), every=60)

        def tick(self, pair): ...

    stored_by_first_release = msgspec.msgpack.encode(("tick", Arguments([b"[1,2]"], {})))
    async with Sandbox(App([Clock])):
        (schedule,) = await Clock.named("a").schedules()
    assert schedule.id == f"tick:{hashlib.sha256(stored_by_first_release).hexdigest()[:16]}"


async def test_an_event_brings_bytes_to_a_run_that_expects_them():
    class Upload(Workflow):
        async def run(self) -> list[bytes]:
            return [await self.event("part", type=bytes) for _ in range(2)]

    async with Sandbox(App(workflows=[Upload])):
        run = await Upload.start()
        for part in (PNG, b"abcd"):
            await run.send_event("part", part)
        assert (await run.wait()).output == [PNG, b"abcd"]


class Cat(BaseModel, frozen=True):
    lives: int
    weight: float | None = None


class Dog(BaseModel, frozen=True):
    tricks: int


class Fish(BaseModel, frozen=True):
    fins: int


PETS = {each for n in range(8) for each in (Cat(lives=n), Dog(tricks=n), Fish(fins=n))}


class Home(BaseModel):
    pets: set[Cat | Dog | Fish] = PETS
    visits: int = 0


async def test_a_set_of_models_beside_none_is_stored_and_sent():
    class House(Agent[Home]):
        @rpc
        def look(self, weight: str) -> Any:
            return Home(pets={*self.state.pets, Cat(lives=9, weight=float(weight))})

    async with Sandbox(App([House])) as roost:
        client = await roost.connect(House)
        assert len((await client.call("look", "1"))["pets"]) == 25
        with pytest.raises(CallFailed, match="pets: it is NaN or infinity"):
            await client.call("look", "inf")


@pytest.mark.parametrize("extra", [{}, {"added": 1}])
def test_a_set_of_several_models_opens_in_whatever_order_it_was_stored(extra):
    codec = StateCodec(Home)
    pets = [pet.model_dump() | extra for pet in PETS]
    random.Random(1).shuffle(pets)
    whole = msgspec.json.encode({"pets": pets, "visits": 0})

    state = codec.load(whole, may_have_extra=bool(extra))
    known = codec.dump(state)
    again = msgspec.json.decode(ExtraFields(state, known, whole).added_to(state, known))

    assert state.pets == PETS
    assert sorted(map(str, again["pets"])) == sorted(map(str, pets))


@pytest.mark.parametrize(("month", "day", "fold"), [(10, 31, 0), (10, 31, 1), (3, 28, 0)])
def test_a_time_in_the_hour_when_the_clocks_change_keeps_its_moment(month, day, fold):
    moment = datetime(2027, month, day, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=fold)

    class Diary(BaseModel):
        due: datetime | None = None

    def note(self, typed: datetime, untyped): ...

    codec, signature = StateCodec(Diary), Signature(note)
    stored = codec.load(codec.dump(Diary(due=moment))).due
    sent = signature.pack([moment, moment], {})
    arrived, _ = signature.parse(sent.positional, sent.named)

    assert [each.timestamp() for each in (stored, *arrived)] == [moment.timestamp()] * 3
