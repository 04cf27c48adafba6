"""The support app from end to end, in Chromium and with the real default model."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.paths import REPO
from tests.support.server import DevServer
from tests.web.clicks import button, card, follow, press, say, sees

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]  # The first run fetches the model.

KEYS = {"ALICE_KEY": "alice-key-of-the-support-test", "MIA_KEY": "mia-key-of-the-support-test"}
# One thread, since several wait for each other on a busy machine.
MODEL = {"ROOST_MODELS__DEFAULT__ENGINE": "local", "ROOST_MODELS__DEFAULT__THREADS": "1"}
PATIENT = {"timeout": 600_000}


@pytest.fixture
def server(web_modules, tmp_path):
    project = tmp_path / "support"
    shutil.copytree(REPO / "examples/support", project, ignore=shutil.ignore_patterns(".*"))
    # At temperature 0, so that chance has no part in what the model does.
    for name, old, new in (
        ("app.py", "    access = Owner()\n", "    access = Owner()\n    temperature = 0\n"),
        ("tickets.py", "output=Triage", "output=Triage, temperature=0"),
    ):
        source = (project / name).read_text()
        assert old in source
        (project / name).write_text(source.replace(old, new))
    with DevServer(
        project, tmp_path / "data", MODEL | KEYS, ["--no-reload", "--sign-in"]
    ) as server:
        yield server


def test_a_customer_asks_about_an_order_and_a_manager_approves_their_ticket(server, visit):
    def sign_in(path, key):
        follow(page := visit(server.url + path), "Sign in")
        page.get_by_label("Token").fill(KEYS[key])
        press(page, "Sign in")
        return page

    customer = sign_in("/", "ALICE_KEY")
    press(customer, "Where is order 1002?")
    answer = customer.get_by_role("article", name="Assistant").first
    expect(answer.locator(".tool")).to_contain_text("Desk lamp", **PATIENT)
    expect(answer.locator(".markdown").last).to_contain_text(
        re.compile("ship|lamp", re.I), **PATIENT
    )
    expect(button(customer, "Send")).to_be_visible(**PATIENT)

    say(customer, "I was charged twice. Open a ticket.")
    button(customer, "Approve").click(**PATIENT)
    expect(card(customer, "Your tickets")).to_contain_text("waiting for a manager", **PATIENT)
    manager = sign_in("/#/manager", "MIA_KEY")
    sees(card(manager, "Urgent ticket from alice"), "twice")
    manager.get_by_label("Reason").fill("The refund is on its way.")
    press(manager, "Approve")

    news = customer.get_by_role("article").last
    expect(news).to_contain_text("The refund is on its way.", **PATIENT)
    sees(card(customer, "Your tickets"), "escalated")
