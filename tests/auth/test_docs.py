"""Runs the examples of docs/auth.md and docs/security.md."""

import re

import jwt
import pytest

from actors import Access, User
from actors.settings.loader import load_settings
from tests.support.docs import examples
from tests.support.identity import SHARED_KEY, bearer, claims
from tests.support.paths import REPO


def run(example):
    exec(example, names := {"__name__": __name__})
    return names


async def test_the_examples(serve_app):
    first, rule, oidc, _ = map(run, examples("auth.md", "python"))
    roost = await serve_app(app=first["app"])
    await roost.secrets.set("TOKEN_KEY", SHARED_KEY)
    token = jwt.encode(claims(aud=None), SHARED_KEY)
    assert (await roost.http.get("/api/inbox", headers=bearer(token))).json() == "ada"
    assert (await roost.http.get("/api/inbox")).status_code == 401
    assert (await roost.http.get("/api/prices")).json() == {"monthly": 5}

    member = User("ada", claims={"team": "a"})
    assert [rule["Report"].authorize(member, name) for name in "ab"] == [Access.READ, Access.DENY]
    assert oidc["app"].unguarded() == []

    await roost.secrets.set("PAYMENT_KEY", "sk-example")
    (secret,) = map(run, examples("security.md", "python"))
    assert secret["headers"]() == {"Authorization": "Bearer sk-example"}


@pytest.mark.parametrize("example", examples("security.md", "toml"), ids=["proxy", "tls"])
def test_the_settings(example, tmp_path):
    (tmp_path / "roost.toml").write_text(example)
    assert load_settings(tmp_path).public_url == "https://app.example.com"


def test_pickles_pass_only_between_roosts_own_processes():
    sources = (
        file for package in ("actors", "inference") for file in (REPO / package).rglob("*.py")
    )
    loader = re.compile(r"^\s*(import|from) (\w*pickle|dill|marshal|shelve)\b", re.MULTILINE)
    found = {file.name for file in sources if loader.search(file.read_text(encoding="utf-8"))}
    to_a_child_process = {"ray_head.py", "ray_node.py", "node.py", "process.py"}
    within_ray = {"notices.py", "serve_tasks.py"}
    assert found <= to_a_child_process | within_ray
