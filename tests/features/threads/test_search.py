"""Search across threads, and erasing what has been deleted."""

import itertools
import random
import re

import pytest

from actors.features.threads import search_index, words
from actors.settings import Limits, Settings
from actors.testing import Sandbox
from tests.features.threads.assistant.app import Assistant, Home, ada, app, thread


def all_stored(roost):
    """Every byte that any agent has in the store."""
    parts = roost.store.parts.values()
    return b"".join(field.encode() + value for part in parts for field, value in part.items())


def traces_of(roost, candidates):
    """The words that are stored, either as text or as a term of the index."""
    data = all_stored(roost)
    # The index leaves out the start that a term shares with the one before it.
    return {w for w in candidates if w.encode() in data or words.term(w)[3:].encode() in data}


@pytest.mark.parametrize(
    ("text", "queries", "misses"),
    [
        (
            "The Café's INVOICES",
            ["cafe", "CAFÉ", "cafe\u0301", "invoice", "inv the"],
            ["voice", "in"],
        ),
        ("Straße, ﬁn, \uff21\uff22\uff23", ["STRASSE", "fin", "abc"], ["strase"]),
        ("Привет, Ёжик", ["привет", "ежик", "пр"], ["ивет"]),
        ("明天去北京开会\uff0c用iPhone", ["北京", "京", "北京开会", "iphone"], ["京北", "南京"]),
        ("東京タワーに行きます", ["タワー", "ﾀﾜｰ", "東京"], ["大阪"]),
        ("서울에서 만나요", ["서울"], ["부산"]),
        ("ฉันรักภาษาไทย", ["ภาษา"], ["แมว"]),
        ("हिन्दी किताब", ["किताब"], ["कातिब"]),
        ("كَتَبَ الوَلَد", ["كتب"], ["قرأ"]),
        ("ada@example.com, A-1042, x_y", ["ada@example.com", "a 1042", "x"], ["1043", "b"]),
        ("cats AND dogs", ['"cats" AND (dogs*', "cats:dogs\0"], ["cats OR mice", "", '"*', "%"]),
    ],
)
async def test_words_are_found_as_people_type_them(roost, found, text, queries, misses):
    id = await ada.create_thread()
    await thread(id).say(text)

    for query in queries:
        assert await found(query) == [id], query
        assert (await ada.search_threads(query))[0].excerpt == text
    for query in misses:
        assert await found(query) == [], query


async def test_a_match_has_its_message_and_the_text_around_it(roost, home):
    id = await ada.create_thread()
    long = "Ærøß… filler " * 700 + "the Walrus sang " + "on " * 200
    _, newest, _ = await thread(id).say_all(["A walrus.", long, "No more."])
    await roost.settle()

    [match] = await home.call("search_threads", "walrus")

    assert (match["id"], match["message_id"]) == (id, newest)
    assert re.fullmatch(r"…(Ærøß…|filler) .{40,60} Walrus sang on .*…", match["excerpt"])


async def test_titles_come_first_and_then_the_newest_matches(roost, found):
    titled, old, new = [await ada.create_thread(title) for title in ("Walrus", "", "")]
    for id, count in ((old, 1), (new, 300)):
        await thread(id).say_all(["A walrus."] * count)
        await roost.settle()

    assert await found("walrus") == [titled, new, old]
    assert [each.message_id for each in await ada.search_threads("walrus", 1)] == [None]


async def test_listing_and_searching_wake_no_thread(roost, new_thread, found):
    id, _ = await new_thread("A walrus.")
    await roost.sleep(Assistant, id, owner=ada)
    await roost.sleep(Home, "ada")

    assert await found("walrus") == [each.id for each in await ada.list_threads()] == [id]
    assert not roost.is_awake(Assistant, id, owner=ada)


@pytest.mark.parametrize(
    "how", ["edit", "regenerate", "clear", "edit and clear", "delete", "rename", "destroy"]
)
async def test_what_is_deleted_is_nowhere_in_the_store(roost, home, new_thread, found, how):
    roost.model.title = lambda request: "Narwhal" if "walrus" in request.last["content"] else ""
    roost.model.will("A penguin.")
    id, chat = await new_thread("A walrus.")
    all_three = {"walrus", "penguin", "narwhal"}
    assert traces_of(roost, all_three) == all_three

    async def replace(reply, then=None):
        await reply
        [versions] = (await chat.agent.call("list_versions")).values()
        await (then() if then else chat.agent.call("delete_version", versions[0]))

    prompt = chat.messages[0]["id"]
    await {
        "edit": lambda: replace(chat.edit(prompt, "Other.")),
        "regenerate": lambda: replace(chat.regenerate()),
        "edit and clear": lambda: replace(chat.edit(prompt, "Other."), chat.clear),
        "clear": chat.clear,
        "delete": lambda: home.call("delete_thread", id),
        "rename": lambda: home.call("rename_thread", id, "Other"),
        "destroy": ada.destroy,
    }[how]()
    await roost.settle()

    gone = {"regenerate": {"penguin"}, "rename": {"narwhal"}}.get(how, all_three)
    assert traces_of(roost, all_three) == all_three - gone
    assert {word for word in all_three if await ada.search_threads(word)} == all_three - gone


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
async def test_the_index_follows_any_changes_and_keeps_no_trace(roost, monkeypatch, seed):
    monkeypatch.setattr(search_index, "_IDS_PER_SHARD", 256)
    chance, live, gone = random.Random(seed), {}, set()

    def word():
        return "".join(chance.choices("ghijklmnopqrstuvwxyz", k=10))

    for _ in range(150):
        if len(live) < 5:
            title = word()
            live[await ada.create_thread(title)] = [title]
        id, action = chance.choice(list(live)), chance.random()
        if action < 0.75:
            said = [[word() for _ in range(chance.choice((1, 3, 20)))] for _ in range(8)]
            await thread(id).say_all([" common ".join(each) for each in said])
            live[id] += itertools.chain(*said)
        elif action < 0.85:
            await ada.rename_thread(id, title := word())
            gone.add(live[id][0])
            live[id][0] = title
        elif action < 0.93:
            await thread(id).clear_messages()
            gone.update(live[id][1:])
            del live[id][1:]
        else:
            await ada.delete_thread(id)
            gone.update(live.pop(id))
        if chance.random() < 0.1:
            await roost.restart()
    await roost.settle(60)

    assert len(gone) > 1000
    stored = set(re.findall(rb"(?=([g-z]{10}))", all_stored(roost)))
    assert {each for each in gone if each.encode() in stored} == set()
    terms = set(re.findall(rb"(?=([0-9a-f]{9}))", all_stored(roost)))
    assert {each for each in gone if words.term(each)[1:].encode() in terms} == set()
    for id, kept in live.items():
        for each in chance.sample(kept, min(len(kept), 10)):
            assert [match.id for match in await ada.search_threads(each)] == [id]
    assert {match.id for match in await ada.search_threads("common")} == {
        id for id, kept in live.items() if kept[1:]
    }


@pytest.mark.parametrize("cls", [Home, Assistant])
async def test_the_index_is_right_whichever_commit_a_crash_follows(cls):
    for commits in itertools.count(1):
        async with Sandbox(app) as roost:
            roost.model.otherwise = lambda request: "Noted."
            kept, cleared, deleted = [await ada.create_thread() for _ in range(3)]
            for id in (cleared, deleted):
                await thread(id).say("A walrus.")
            await roost.settle()
            roost.crash_after_commits(commits, cls)
            await thread(kept).respond("A penguin.")
            await thread(cleared).clear_messages()
            await ada.delete_thread(deleted)
            await roost.advance(10)

            assert [match.id for match in await ada.search_threads("noted")] == [kept]
            assert traces_of(roost, {"walrus", "penguin"}) == {"penguin"}
            if roost.store.after_commit:
                break
    assert commits > 4


async def test_the_oldest_text_leaves_a_full_index():
    async with Sandbox(app, Settings(limits=Limits(sql_bytes=1024 * 1024))) as roost:
        ids = [await ada.create_thread(f"Title{number}x") for number in range(30)]
        for number, id in enumerate(ids):
            await thread(id).say_all([f"word{number}x{n} " + "filler " * 100 for n in range(60)])
            await roost.settle(30)

        assert await ada.failed_jobs() == []
        found = [await ada.search_threads(each) for each in ("word0x", "word29x", "title0x")]
        assert [len(each) for each in found] == [0, 1, 1]
        for id in ids:
            await ada.delete_thread(id)
        await roost.settle(30)
        assert traces_of(roost, {"filler"}) == set()


async def test_a_long_query_needs_each_of_its_words(roost, found):
    sentence = ["a", "to", "the", "blue", "whale", "oceans", "journeys"]
    await thread(id := await ada.create_thread("Title")).say(" ".join(sentence))

    assert await found(" ".join(sentence)) == [id]
    for word in sentence:
        other = ["q" * len(word) if each == word else each for each in sentence]
        assert await found(" ".join(other)) == []
