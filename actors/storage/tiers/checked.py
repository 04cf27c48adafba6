"""Objects with a checksum, so that damage is an error and never wrong data."""

import asyncio
import hashlib
from typing import TypeVar

import msgspec

from actors.errors import StoredDataError
from actors.storage.objects.store import ObjectStore

T = TypeVar("T")

_DIGEST_BYTES = 16
_LARGE_BYTES = 1024 * 1024


async def put_checked(objects: ObjectStore, key: str, value: object) -> None:
    body = msgspec.msgpack.encode(value)
    is_large = len(body) > _LARGE_BYTES
    digest = await asyncio.to_thread(_digest, key, body) if is_large else _digest(key, body)
    await objects.put(key, digest + body)


async def get_checked(objects: ObjectStore, key: str, kind: type[T]) -> T:
    data = await objects.get(key)
    if len(data) > _LARGE_BYTES:
        return await asyncio.to_thread(unpack, key, data, kind)
    return unpack(key, data, kind)


def unpack(key: str, data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(verify(key, data), type=kind)


def verify(key: str, data: bytes) -> memoryview:
    """Return what follows the checksum."""
    body = memoryview(data)[_DIGEST_BYTES:]
    if data[:_DIGEST_BYTES] != _digest(key, body):
        raise StoredDataError(f"The object {key} in the object store is damaged.")
    return body


def _digest(key: str, body: bytes | memoryview) -> bytes:
    """The key counts too, so that an object under another's name is damage."""
    digest = hashlib.sha256(key.encode())
    digest.update(body)
    return digest.digest()[:_DIGEST_BYTES]
