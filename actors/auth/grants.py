"""The tokens that providers gave at sign-in, kept encrypted for `user.token()`."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from actors.auth.oauth import Grant, OAuth
from actors.errors import NotFound, StoredDataError, Unauthorized
from actors.observability.masking import hide
from actors.security.hashing import full_hash
from actors.security.secrets import Vault, seal, unseal
from actors.storage.app_store import AppStore

_PREFIX = "grant:"
_KEEP_SECONDS = 180 * 24 * 3600
_EARLY_SECONDS = 30
_LOCK_SECONDS = 30


async def keep_grant(provider: str, user_id: str, grant: Grant) -> None:
    if not grant.refresh_token:  # Google gives one only when the user has just consented.
        with suppress(NotFound, StoredDataError):
            grant.refresh_token = (await _stored(provider, user_id)).refresh_token
    name = _record_name(provider, user_id)
    sealed = seal(msgspec.msgpack.encode(grant), name)
    await Vault.running().app_store.put(name, sealed, _KEEP_SECONDS)


async def access_token(methods: Sequence[object], provider: str, user_id: str) -> str:
    issuer = next((m for m in methods if isinstance(m, OAuth) and m.name == provider), None)
    if issuer is None:
        raise NotFound(f"The app's auth= has no provider called {provider!r}.")
    app_store, lock = Vault.running().app_store, f"{_record_name(provider, user_id)}:lock"
    grant = await _stored(provider, user_id)
    # A refresh token may work only once, so one process renews and the others wait.
    while _needs_refresh(grant):
        if await app_store.swap(lock, b"", b"held", _LOCK_SECONDS):
            try:
                grant = await _renew(issuer, user_id)
                break
            finally:
                await app_store.delete(lock)
        await asyncio.sleep(0.05)
        grant = await _stored(provider, user_id)
    if grant.expires <= time.time():
        raise Unauthorized(f"The {provider} token has expired. Sign in again.")
    hide(grant.access_token)
    return grant.access_token


async def delete_grants(app_store: AppStore, user_hashes: set[str]) -> None:
    for name in await app_store.names(_PREFIX):
        if name.rpartition(":")[2] in user_hashes:
            await app_store.delete(name)


async def _renew(issuer: OAuth, user_id: str) -> Grant:
    grant = await _stored(issuer.name, user_id)
    if grant.refresh_token and _needs_refresh(grant):
        grant = await issuer.refresh(grant.refresh_token)
        await keep_grant(issuer.name, user_id, grant)
    return grant


async def _stored(provider: str, user_id: str) -> Grant:
    name = _record_name(provider, user_id)
    if sealed := await Vault.running().app_store.get(name):
        return msgspec.msgpack.decode(unseal(sealed, name), type=Grant)
    raise NotFound(f"This user has not signed in with {provider}.")


def _needs_refresh(grant: Grant) -> bool:
    return bool(grant.refresh_token) and grant.expires - _EARLY_SECONDS < time.time()


def _record_name(provider: str, user_id: str) -> str:
    return f"{_PREFIX}{provider}:{full_hash(user_id)}"
