"""Erasing a user from the console, on a real server."""

import httpx2
import pytest

from tests.ingress.users.kit import API, DIARY
from tests.support.server import DevServer
from tests.web.clicks import press, sees

pytestmark = pytest.mark.slow


def test_the_id_must_be_typed_twice(web_modules, visit, tmp_path):
    def diaries():
        return [each["name"] for each in http.get("agents?kind=diary").json()["agents"]]

    def erase(user, again):
        page.get_by_label("User id").fill(user)
        page.get_by_label("The same again").fill(again)
        press(page.get_by_role("dialog"), "Erase")

    with (
        DevServer(DIARY, tmp_path, args=["--no-reload"]) as server,
        httpx2.Client(base_url=server.url + API, trust_env=False, timeout=60) as http,
    ):
        for user in ("ada", "bob"):
            http.post(f"agent/call?id=diary/{user}", json={"method": "read"})
        page = visit(f"{server.url}/_roost#/agents")
        press(page, "Erase a user")

        erase("bob", "ada")
        sees(page, "The two ids differ")
        erase("ada", "ada")

        page.get_by_text("The erasure has begun").wait_for(timeout=60_000)
        assert diaries() == ["bob"]
        page.close()
