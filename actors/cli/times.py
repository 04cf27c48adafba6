"""Reads a time in the past as people type it."""

import re
from datetime import UTC, datetime, timedelta

from actors.errors import InvalidInput

TIME_HELP = "Such as 2027-03-01T14:30Z, '1h ago' or now."

_UNITS = {
    "seconds": "s sec secs second seconds",
    "minutes": "m min mins minute minutes",
    "hours": "h hr hrs hour hours",
    "days": "d day days",
    "weeks": "w week weeks",
}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*([a-z]+)\s*")


def parse_time(text: str) -> datetime:
    """A time with no zone is local, as ISO 8601 has it. A full stop after it is ignored."""
    now = datetime.now(UTC)
    try:
        found = _parse(text.strip().removesuffix("."), now)
    except (ValueError, OverflowError, StopIteration):
        raise InvalidInput(f"{text[:100]!r} is not a time. {TIME_HELP}") from None
    if found > now + timedelta(minutes=1):
        raise InvalidInput(f"{found:%Y-%m-%d %H:%M:%S} UTC is in the future.")
    return found


def _parse(text: str, now: datetime) -> datetime:
    if text.lower() == "now":
        return now
    if not text.lower().endswith("ago"):
        return datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text.upper())).astimezone(UTC)
    amounts = text.lower().removesuffix("ago")
    if not amounts or _AMOUNT.sub("", amounts):
        raise ValueError(text)
    for number, word in _AMOUNT.findall(amounts):
        unit = next(unit for unit, words in _UNITS.items() if word in words.split())
        now -= timedelta(**{unit: float(number)})
    return now
