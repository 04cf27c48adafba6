import time
from datetime import UTC, datetime, timedelta

import pytest

from actors.cli.times import parse_time
from actors.errors import InvalidInput


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("now", 0),
        (" NOW ", 0),
        ("1h ago", 3600),
        ("90 Seconds ago", 90),
        ("1.5 d ago", 129_600),
        ("2 days 3 hours ago", 183_600),
        ("1h30m ago", 5400),
    ],
)
def test_a_time_may_be_relative(text, seconds):
    wanted = datetime.now(UTC) - timedelta(seconds=seconds)

    assert abs(parse_time(text) - wanted) < timedelta(seconds=5)


@pytest.mark.parametrize(
    "text",
    [
        "2020-03-01T14:30Z",
        "2020-03-01t14:30:00.000z",
        "2020-03-01 14:30:00 UTC",
        "2020-03-01T14:30:00.000000Z.",
        "2020-03-01 14:30:00 UTC.",
        "2020-03-01T16:30+02:00",
        "2020-03-01 23:30",
    ],
)
def test_a_time_with_no_zone_is_local(text, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        found = parse_time(text)
    time.tzset()

    assert found == datetime(2020, 3, 1, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "ago",
        "1h",
        "1 month ago",
        "1,5h ago",
        "-1h ago",
        "03/01/2020",
        "9999999999 w ago",
        "2999-01-01",
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InvalidInput, match=r"is not a time|is in the future"):
        parse_time(text)
