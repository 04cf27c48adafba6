"""The admin API for approvals, and what the audit log says of admins' requests."""

import pytest

from actors import App, SignedIn, Workflow
from actors.ingress.admin.audit_details import describe_sql
from actors.testing import Sandbox
from tests.support.waiting import eventually

API = "/_roost/api"


class Purchase(Workflow):
    async def run(self) -> None:
        await self.approval("pay", by=SignedIn())


async def test_approvals_are_paged_found_by_run_and_named_in_the_audit_log():
    async with Sandbox(App(agents=[], workflows=[Purchase])) as roost:

        async def listed(**query):
            return (await roost.http.get(f"{API}/approvals", params=query)).json()

        async def all_wait():
            return len(await listed()) == 5

        for id in "abcde":
            await Purchase.named(id).start()
        await eventually(all_wait)
        first = await listed(limit=2)
        rest = await listed(after="{created},{id}".format_map(first[-1]))
        assert first + rest == await listed()

        (found,) = await listed(run="c")
        await roost.http.post(f"{API}/approvals/{found['id']}/reject", json={})
        (entry,) = (await roost.http.get(f"{API}/audit")).json()
        assert entry["detail"] == "Deny 'pay' of roost-run/c, asked by no user"


@pytest.mark.parametrize(
    ("query", "shape"),
    [
        ("DELETE FROM t2\n WHERE a = 'it''s' OR b = 1.5", "DELETE FROM t2 WHERE a = ? OR b = ?"),
        ("/* it's */ SELECT `o'clock`, '--' -- private", "SELECT `o'clock`, ?"),
        ('update "o\'k" SET password = "hunter""2"', 'update "o\'k" SET password = ?'),
        ("SELECT 'never closed", "SELECT ?"),
    ],
)
def test_the_audit_log_gets_a_querys_shape_and_not_its_values(query, shape):
    assert describe_sql(query, may_write=True) == f"May write: {shape}"
