"""An erasure takes names out of the audit log, and leaves its entries."""

import pytest

from actors.features.erasure import Subjects
from actors.ingress.auth.audit import AuditEntry
from actors.ingress.users.records import logs_of
from actors.storage.redis.keys import Keys
from tests.ingress.users.diary.app import app
from tests.ingress.users.kit import ADA, API, BOB


@pytest.mark.parametrize(
    ("user", "action", "detail"),
    [
        ("{}", "signed in with github", None),
        ("root", f"PUT {API}/agent/_files/{{0}}.txt?id=diary%2F{{0}}", None),
        ("root", f"POST {API}/agent/sql?id=note/@sub/diary/{{}}/1", "SELECT * FROM {}"),
        ("root", f"POST {API}/approvals/1/approve", "Approve 'pay' of roost-run/1, asked by {}"),
    ],
)
def test_only_the_erased_users_name_goes(user, action, detail):
    def entry(name):
        texts = {"user": user, "action": action, "detail": detail}
        named = {key: text and text.format(name) for key, text in texts.items()}
        return AuditEntry(time=1, address="127.0.0.1", **named).model_dump_json().encode()

    logs = logs_of(Keys("any"), Subjects(app, [app.belongings_of(ADA, [])]))
    erased = next(log.erased for log in logs if log.name == "audit-changes")

    assert erased(entry(BOB)) == entry(BOB)
    assert ADA.encode() not in erased(entry(ADA))
    assert AuditEntry.model_validate_json(erased(entry(ADA))).action.startswith(action[:15])
