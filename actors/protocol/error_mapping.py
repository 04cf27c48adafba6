"""What a caller is told when something raises. Only errors written for people keep their text."""

import secrets
import time
from functools import lru_cache

from actors import errors
from actors.observability.logger import logger
from actors.protocol.messages import Failure
from actors.storage.store import StoreFull, StoreUnavailable

_FULL = (
    "Redis is full, so whatever would add data is refused or waits. Destroy agents, or raise "
    "Redis's maxmemory."
)


def to_failure(error: BaseException, where: str, agent: str | None = None) -> Failure:
    """Give the caller's view of an error, and log whatever that leaves out."""
    if isinstance(error, StoreUnavailable):
        log_store_unavailable(error)
        if isinstance(error, StoreFull):
            return Failure(errors.LimitExceeded.code, "Redis is full, so this was not stored.", 507)
        error = errors.Unavailable("Redis is not answering. Try again.")
    if isinstance(error, errors.RoostError) and not isinstance(error, errors.SetupError):
        if isinstance(error, errors.StoredDataError):
            logger.error("%s: %s", where, error, exc_info=error.__cause__, extra={"agent": agent})
        text = _encodable(str(error))
        if error.shown_as:
            text = f"{error.shown_as} (id {_logged(error, where, agent)})"
        return Failure(error.code, text, error.status, dict(error.headers))
    text = f"Internal error (id {_logged(error, where, agent)})"
    return Failure(errors.CallFailed.code, text, 500)


def _logged(error: BaseException, where: str, agent: str | None) -> str:
    error_id = secrets.token_hex(6)
    extra = {"error_id": error_id, "agent": agent}
    logger.error("Error %s in %s", error_id, where, exc_info=error, extra=extra)
    return error_id


def log_store_unavailable(error: StoreUnavailable) -> None:
    """Its text may name addresses and keys, so no caller gets it. It is logged once a minute."""
    text = _FULL if isinstance(error, StoreFull) else f"Redis is not answering: {error}"
    log_once_a_minute(text)


def log_once_a_minute(text: str) -> None:
    _log_once(text, time.monotonic() // 60)


@lru_cache(maxsize=16)
def _log_once(text: str, minute: float) -> None:
    logger.warning("%s", text)


def from_failure(failure: Failure) -> errors.RoostError:
    error = errors.error_from_code(failure.code, failure.message)
    error.status = failure.status
    return error


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
