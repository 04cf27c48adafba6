"""Random commits, cuts, faults and moves between the tiers, checked against plain dictionaries.

Commits are made between any two of the archiver's steps, so they race with every one of them.
"""

import asyncio
import copy
import random
import secrets
import time
from contextlib import AsyncExitStack, suppress

import pytest

from actors.settings import StorageSettings
from actors.storage.changes import HEAD, KEEP, PAGE_COUNT, PAGES, Changes
from actors.storage.committer import Committer
from actors.storage.format import open_format
from actors.storage.head import COLD, FIRST_LIFE, LIFE, OWNER, PARTIAL, parts_in
from actors.storage.objects.store import ObjectStoreUnavailable
from actors.storage.store import StoreUnavailable
from actors.storage.tiers import cuts, editor, log, undo
from actors.storage.tiers.archiver import Archiver, Term
from actors.storage.tiers.evictor import NO_HOSTS
from actors.storage.tiers.identity import open_tiers
from actors.storage.tiers.image import DAY, HOUR
from actors.storage.tiers.past import PastAgent, kept_moment
from actors.storage.tiers.reader import TieredReader
from actors.storage.tiers.restore import AppRestore
from actors.storage.write_buffer import WriteBuffer
from tests.storage.servers import Servers
from tests.support.tiers import faulty_store

AGENTS = [f"lab/{name}" for name in ("a", "b", "c:~é")]
PARTS = ("kv", "jobs", PAGES)


class Lease:
    def valid(self):
        return True


class Model:
    def __init__(self, seed, redis_url, storage_url):
        self.random = random.Random(seed)
        self.urls, self.name = (redis_url, storage_url), secrets.token_hex(4)
        self.time = time.time() - 400 * 86400
        self.data = {agent: {} for agent in AGENTS}
        """For each agent, its parts. The head has only `life` and `state`."""
        self.past = {}
        self.destroyed_at = dict.fromkeys(AGENTS, 0)
        self.buffers, self.counts = {}, {}
        self.term = AsyncExitStack()
        self.is_racing = self.is_failing = False
        self.writing = asyncio.Lock()
        self.connect()

    def connect(self):
        self.store = faulty_store(self.urls[0], self.name, self.urls[1])
        self.store.objects.before = self.store.objects.after = self.disturb
        self.host_store = faulty_store(self.urls[0], self.name, self.urls[1])
        self.committer = Committer(self.host_store, Lease(), wait_seconds=5)
        run = self.store.run_in_group

        async def run_in_group(script, group, arguments):
            if script is cuts._END_EPOCH:
                self.at_cut = copy.deepcopy(self.data)
            elif script is not cuts._HOLD and len(self.store.groups) == 1:
                await self.disturb("redis", "")
            return await run(script, group, arguments)

        self.store.run_in_group = run_in_group

    async def close(self):
        await self.term.aclose()
        self.store.close()
        self.host_store.close()

    def count(self, what):
        self.counts[what] = self.counts.get(what, 0) + 1

    async def disturb(self, verb, key):
        if self.is_racing and self.random.random() < 0.3:
            await asyncio.shield(self.write())
        if self.is_failing and self.random.random() < 0.04:
            self.count("faults")
            raise StoreUnavailable("lost") if verb == "redis" else ObjectStoreUnavailable("lost")

    # What hosts do

    async def wake(self, agent):
        if agent not in self.buffers:
            token = secrets.token_hex(4)
            head = (await self.host_store.claim(agent, "host", token, fenced=None)).head
            if COLD in head:
                self.count("thaws")
                head = await self.host_store.cold.thaw(agent, token, head)
            self.buffers[agent] = WriteBuffer(agent, token, head, self.committer, pytest.fail)
        return self.buffers[agent]

    async def sleep(self, agent):
        if buffer := self.buffers.pop(agent, None):
            buffer.put(HEAD, OWNER, None)
            await buffer.stored()

    async def write(self):
        async with self.writing:
            agent, pick = self.random.choice(AGENTS), self.random.random()
            if pick < 0.2:
                return await self.sleep(agent)
            buffer, data, changes = await self.wake(agent), self.data[agent], Changes()
            self.check_reads(agent, buffer)
            if pick < 0.215 and data:
                self.destroyed_at[agent] = float("inf")
                for part in buffer.parts:
                    changes.clear(part)
                changes.update(HEAD, {LIFE: None, FIRST_LIFE: None, "state": None})
                changes.listed = False
            else:
                self.add_writes(data, changes)
            for part in changes.cleared:
                data.pop(part, None)
            for part, writes in changes.parts.items():
                merged = data.get(part, {}) | writes
                data[part] = {field: value for field, value in merged.items() if value is not None}
                if not data[part]:
                    del data[part]
            buffer.add(changes)
            return await buffer.stored()

    def add_writes(self, data, changes):
        choose = self.random
        if not data:
            changes.put(HEAD, LIFE, secrets.token_hex(4).encode())
            changes.expiries, changes.listed = {HEAD: KEEP}, True
        changes.put(HEAD, "state", choose.randbytes(2))
        for part in choose.sample(PARTS, choose.randint(0, 2)):
            if choose.random() < 0.05:
                changes.clear(part)
            many = choose.choice([1, 1, 2, 3, 5, 30, 300 if choose.random() < 0.2 else 1])
            for _ in range(many):
                deletes = part != PAGES and choose.random() < 0.4
                value = None if deletes else choose.choice([b"", b"same", choose.randbytes(20)])
                changes.put(part, str(choose.randrange(20 if many < 300 else 600)), value)
            if part == PAGES:
                changes.put(part, PAGE_COUNT, b"600")

    def check_reads(self, agent, buffer):
        fields = [str(number) for number in range(20)]
        for part in PARTS:
            wanted = self.data[agent].get(part, {})
            assert buffer.read(part, fields, None) == [wanted.get(field) for field in fields]

    # What the archiver does

    async def begin_term(self):
        await self.term.aclose()
        enter, settings = self.term.enter_async_context, StorageSettings(cold_after=0)
        term = await enter(Term.begin(self.store, self.time, by_force=True))
        self.archiver = await enter(Archiver.open(term, settings, NO_HOSTS, lambda: self.time))
        await self.archiver.load_log()
        self.watch_entries()

    def watch_entries(self):
        control = self.archiver.shipper._control
        update = control.update

        async def confirm(term, fields):
            await update(term, fields)
            self.note_moment((await control.status()).log.moment)

        control.update = confirm

    def note_moment(self, moment):
        self.past[moment] = self.at_cut
        for agent, when in self.destroyed_at.items():
            life = self.at_cut[agent].get(HEAD, {}).get(LIFE)
            if when == float("inf") and life == self.data[agent].get(HEAD, {}).get(LIFE):
                self.destroyed_at[agent] = moment

    async def step(self):
        archiver, choose = self.archiver, self.random
        self.time += choose.choice([1, 5, 5, 70, 70, 2000, 20_000 if choose.random() < 0.5 else 1])
        work = choose.choice(
            [
                *[archiver.shipper.ship] * 4,
                *[archiver.evictor.make_room] * 2,
                lambda: archiver.evictor._trim_awake(choose.choice(AGENTS)),
                archiver.fold_log,
                archiver.tidier.tidy_due,
                archiver.tidier.walk,
            ]
        )
        self.is_racing, self.is_failing = choose.random() < 0.6, True
        try:
            with suppress(ObjectStoreUnavailable):
                await work()
            has_crashed = choose.random() < 0.05
        except StoreUnavailable:
            has_crashed = True
        self.is_racing = self.is_failing = False
        async with self.writing:
            if has_crashed:
                await self.begin_term()

    async def empty_redis(self):
        """Chance alone may never let an agent leave, since the order of racing steps varies."""
        for agent in AGENTS:
            await self.sleep(agent)
        self.time += 1000
        await self.archiver.shipper.ship()
        await self.archiver.evictor._trim_awake(self.random.choice(AGENTS))
        await self.archiver.evictor.make_room()

    # Checks

    def stored(self, agent):
        reader, found = TieredReader(self.host_store, self.host_store.objects), {}
        pages = [PAGE_COUNT, *map(str, range(600))]
        if self.host_store.read(agent, HEAD, [PARTIAL]) != [None]:
            self.count("partial reads")
        for part in (HEAD, *PARTS):
            fields = {HEAD: [LIFE, "state"], PAGES: pages}.get(part) or reader.fields(agent, part)
            pairs = zip(fields, reader.read(agent, part, fields) if fields else (), strict=True)
            if values := {field: value for field, value in pairs if value is not None}:
                found[part] = values
        return found

    def check_present(self):
        assert {agent: self.stored(agent) for agent in AGENTS} == self.data

    def as_at(self, moment):
        then = self.past[max(each for each in self.past if each <= moment)]
        return {
            agent: then[agent] if moment >= self.destroyed_at[agent] else {} for agent in AGENTS
        }

    def restorable_moments(self):
        now, since = int(self.time * 1000), self.archiver.shipper.state.since
        moments = {kept_moment(each, now) for each in self.past}
        return sorted(each for each in moments if each >= max(since, now - 30 * DAY + HOUR))

    async def check_history(self):
        await self.archiver.shipper.ship(force=True)
        images = self.archiver.images
        for agent in AGENTS:
            if (name := await images.update(agent)) is None:
                assert self.data[agent] == {}
                continue
            root = await images.objects_of(agent).root(name)
            assert not root.gaps
            for moment in self.restorable_moments():
                async with PastAgent(images.objects_of(agent), root, moment) as past:
                    found = {HEAD: {f: past.head[f] for f in (LIFE, "state") if f in past.head}}
                    for part in parts_in(past.head):
                        found[part] = {f: v async for b in past.fields(part) for f, v in b.items()}
                found = {part: fields for part, fields in found.items() if fields}
                assert found == self.as_at(moment)[agent], (agent, moment)

    async def restore(self, *, loses_redis):
        await self.archiver.shipper.ship(force=True)
        await self.term.aclose()
        self.buffers.clear()
        if loses_redis:
            for server in await self.store.connection.primaries():
                for key in await server.call("KEYS", f"roost:{self.name}:*"):
                    await server.call("DEL", key)
        moments = self.restorable_moments()
        moment = self.random.choice([*moments, moments[-1]])
        self.time += 1
        restore = AppRestore(self.store, lambda: asyncio.sleep(0), now=lambda: self.time)
        outcome = await restore.run(moment)
        assert outcome.problems == []
        before, self.data = self.data, copy.deepcopy(self.as_at(moment))
        self.check_present()
        await self.begin_term()
        if outcome.undo:
            assert self.as_at(outcome.undo) == before
        self.past[self.archiver.shipper.state.moment - 1] = copy.deepcopy(self.data)
        self.time += 1


@pytest.fixture(autouse=True)
def small_objects(monkeypatch):
    """Small data then takes the paths that large data does."""
    for module, name, size in (
        (editor, "_BLOCK_BYTES", 3000),
        (editor, "_INLINE_BYTES", 200),
        (editor, "_PENDING_BYTES", 30_000),
        (undo, "_SEGMENT_BYTES", 5000),
        (undo, "_INLINE_BYTES", 500),
        (log, "_PIECE_BYTES", 2000),
        (cuts, "_FIELDS_PER_READ", 100),
    ):
        monkeypatch.setattr(module, name, size)


async def run_model(model, rounds, steps):
    try:
        await open_tiers(model.store)
        await open_format(model.store)
        for _ in range(5):  # As in data from before the app had an object store.
            await model.write()
        await model.begin_term()
        await model.archiver.walk()
        for number in range(rounds):
            for step in range(steps):
                await model.write()
                await (model.empty_redis() if step % 20 == 10 else model.step())
                model.check_present()
            await model.check_history()
            await model.restore(loses_redis=number % 2 == 1)
        await model.check_history()
    finally:
        await model.close()


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
async def test_every_moment_can_be_read_back_and_restored(seed, redis_url, tmp_path):
    model = Model(seed, redis_url, str(tmp_path))
    await run_model(model, rounds=2, steps=60)

    assert model.counts.keys() == {"faults", "thaws", "partial reads"}


@pytest.mark.slow
async def test_the_same_on_s3(redis_url, s3):
    await run_model(Model(4, redis_url, s3.new_url()), rounds=2, steps=30)


@pytest.mark.slow
async def test_the_same_on_a_cluster(tmp_path):
    with Servers(tmp_path) as servers:
        await run_model(Model(5, servers.cluster(), str(tmp_path / "objects")), rounds=2, steps=25)
