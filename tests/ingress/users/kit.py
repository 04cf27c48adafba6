"""Searches everything that an app keeps for some text, undoing whatever compression it has."""

import re
import shutil
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import redis

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from tests.support.tiers import all_objects

DIARY = Path(__file__).parent / "diary"
API = "/_roost/api"

ADA, BOB = "adalovelace", "bobsmith"
WORDS = {ADA: "marker-7f3a9c", BOB: "keeper-52e8d1"}


def holds(data, text):
    if text.encode() in data:
        return True
    for header in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", data):
        with suppress(zlib.error):
            if text.encode() in zlib.decompressobj().decompress(data[header.start() :]):
                return True
    return False


def in_redis(url, text):
    """A dump has what a read would not show, such as the deleted entries of a stream."""
    with redis.Redis.from_url(url) as client:
        client.config_set("rdbcompression", "no")
        dumps = ((key, client.dump(key) or b"") for key in client.scan_iter(count=1000))
        found = [key.decode() for key, dump in dumps if holds(key + dump, text)]
        client.config_set("rdbcompression", "yes")
    return found


def in_folder(folder, text):
    found = []
    for path in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and holds(path.read_bytes(), text):
                found.append(str(path))
    return found


def in_redis_files(folder, text):
    """The base file is compressed in a way that only Redis reads, so one is started on it."""
    with tempfile.TemporaryDirectory() as scratch, ProcessGroup() as group:
        copy = shutil.copytree(folder / "appendonlydir", Path(scratch, "appendonlydir"))
        for log in copy.glob("*.incr.aof"):
            log.write_bytes(b"")
        with RedisServer(Path(scratch), group) as server:
            return [*in_folder(folder, text), *in_redis(server.url, text)]


async def in_objects(objects, text):
    return [key for key, data in (await all_objects(objects)).items() if holds(data, text)]
