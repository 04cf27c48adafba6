"""The period that a search of the log, or a sum, covers. Both read it here, so that they agree."""

import math
import time
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

Step = Literal["hour", "day", "all"]

QUARTER, HOUR, DAY = 900, 3600, 86400


@dataclass(frozen=True)
class Period:
    """Its ends are whole quarters of an hour, as midnight is in every time zone."""

    since: int
    until: int
    zone: ZoneInfo

    @classmethod
    def parse(cls, since: str | None, until: str | None, timezone: str) -> "Period":
        """Each end is an ISO date, whose whole day is included, or a date and time."""
        try:
            zone = ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{timezone[:100]!r} is no time zone, such as Asia/Tokyo.") from None
        first = _seconds(since, zone, days_on=0) if since else 0
        last = _seconds(until, zone, days_on=1) if until else max(first, time.time()) + DAY
        if last <= first:
            raise ValueError("The period must end after it begins.")
        return cls(int(first // QUARTER) * QUARTER, math.ceil(last / QUARTER) * QUARTER, zone)

    def start_of_last(self, days: int, step: Step) -> int:
        """When the last `days` days of the period began, counting the one that has not ended."""
        end = min(self.until - 1, int(time.time()))
        if step == "hour":
            return max((end // HOUR + 1) * HOUR - days * DAY, 0)
        return self._midnight(max(end, 0), 1 - min(days, end // DAY))

    def edges(self, step: Step) -> list[int]:
        """The start of each step, and then the end of the last."""
        edges = [self.since]
        while (last := edges[-1]) < self.until:
            if step == "all":
                edges.append(self.until)
            else:
                following = last + HOUR if step == "hour" else self._midnight(last, 1)
                edges.append(min(following, self.until))
        return edges

    def _midnight(self, moment: int, days_on: int) -> int:
        day = datetime.fromtimestamp(moment, self.zone).date() + timedelta(days_on)
        return int(datetime(day.year, day.month, day.day, tzinfo=self.zone).timestamp())


def _seconds(text: str, zone: ZoneInfo, days_on: int) -> float:
    try:
        moment = datetime.fromisoformat(text := text.strip())
        if len(text) <= len(date.max.isoformat()):
            moment += timedelta(days_on)
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:100]!r} is no date, such as 2027-01-31 or 2027-01-31T09:00."
        ) from None
