"""Signing in and out in Chromium, on `roost serve`: over HTTPS with OIDC, and with GitHub."""

import contextlib
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.auth.real_provider import SECRET, running
from tests.support.certificates import write_certificates
from tests.support.identity import SHARED_KEY, ScriptedProvider, signed
from tests.support.server import DevServer, free_port
from tests.web.clicks import button, follow, press, say, sees
from tests.web.model import MARKUP, in_thread

pytestmark = pytest.mark.slow

DEEP_LINK = "/_roost/#/agents?id=assistant%2Fa+b"


@contextlib.contextmanager
def serving(folder, settings, port=None, **variables):
    shutil.copy(Path(__file__).with_name("signed_in") / "app.py", folder)
    (folder / "roost.toml").write_text(settings)
    variables["TOKEN_KEY"] = SHARED_KEY
    with DevServer(folder, folder / ".roost", variables, port=port, command="serve") as server:
        yield server


def give_token(page, user, *roles, **claims):
    page.get_by_label("Token").fill(signed(sub=user, roles=roles, **claims))
    page.keyboard.press("Enter")


def account(page):
    return page.get_by_role("region", name="Account")


class TestOverHttps:
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, model, node_environment, web_modules, tmp_path_factory):
        write_certificates(folder := tmp_path_factory.mktemp("https"))
        url = f"https://127.0.0.1:{(port := free_port())}"
        settings = f'tls_cert = "node.pem"\ntls_key = "node.key"\ninternal_port = {free_port()}\n'
        settings += model.settings()
        with (
            running(node_environment, free_port(), f"{url}/auth/callback") as issuer,
            serving(folder, settings, port, TEST_ISSUER=issuer, CLIENT_SECRET=SECRET),
        ):
            yield SimpleNamespace(url=url, by_token=f"{url}/auth/login?with=token")

    @pytest.fixture
    def chat_of(self, site, visit):
        def chat_of(name):
            give_token(page := visit(site.by_token), name)
            say(page, f"I am {name}")
            sees(page, f"You said: I am {name}")
            return page

        return chat_of

    def test_a_deep_link_leads_through_oidc_and_back(self, site, visit, review):
        page = visit(site.url + DEEP_LINK, leaves=True)
        page.locator("[name=login]").fill("root")
        page.locator("[name=password]").fill("any")
        press(page, "Sign-in")
        press(page, "Continue")

        expect(page.get_by_role("heading", name="a b")).to_be_visible()
        assert page.url == site.url + DEEP_LINK
        expect(account(page)).to_contain_text("root")
        (cookie,) = page.context.cookies(site.url)
        assert cookie["name"] == "__Host-roost-session"
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
        review(page, "identity-console")

        button(page, "Sign out").press("Enter")
        sees(page, "You have signed out")
        assert page.context.cookies(site.url) == []
        expect(page.get_by_role("navigation")).to_have_count(0)
        review(page, "identity-signed-out")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="a b")).to_be_visible()

    def test_a_user_who_is_no_admin_gets_a_page_and_a_way_on(self, site, visit, review):
        page = visit(site.by_token)
        expect(page.get_by_role("heading")).to_have_text("Sign in to shop")
        sees(page, "roost token")
        page.get_by_label("Token").fill("wrong")
        press(page, "Sign in")
        sees(page.get_by_role("alert"), "token")
        review(page, "identity-sign-in")
        give_token(page, "bo", name=MARKUP)
        expect(account(page)).to_contain_text(MARKUP)
        review(page, "identity-chat")

        page.goto(site.url + DEEP_LINK)
        sees(page, f"as {MARKUP}, who is not an admin")
        review(page, "identity-no-admin")
        follow(page, "Sign in as someone else")
        give_token(page, "cy", "ops")
        expect(page.get_by_role("heading", name="a b")).to_be_visible()

    def test_a_tab_does_not_become_that_of_who_signs_in_elsewhere(self, site, chat_of, review):
        page = chat_of("alice")
        (other := page.context.new_page()).goto(site.by_token)
        give_token(other, "mia")
        say(other, "I am mia")

        sees(page, "You are now signed in as mia")
        assert "I am" not in page.content()
        review(page, "identity-other-user")
        press(page, "Continue as mia")
        sees(page, "You said: I am mia")

        press(other, "Sign out")
        sees(page, "Your session has ended")
        assert "I am" not in page.content()

    def test_a_tab_that_has_not_noticed_cannot_act_as_the_new_user(self, site, chat_of):
        page = chat_of("dee")
        page.route("**/auth/identity", lambda request: request.abort())
        (other := page.context.new_page()).goto(site.by_token)
        give_token(other, "eve")
        say(other, "I am eve")

        sees(page, "Another user has signed in")
        assert "I am eve" not in page.content()

    def test_a_lost_connection_is_not_taken_for_an_ended_session(self, chat_of):
        page = chat_of("fay")
        page.route("**/auth/*", lambda request: request.abort())
        with page.expect_event("requestfailed"):
            press(page, "Sign out")
        sees(page, "You are still signed in")
        page.wait_for_event("requestfailed", lambda request: "identity" in request.url)
        sees(page, "You said: I am fay")

        page.reload()
        sees(page, "The server is not answering")
        page.unroute("**/auth/*")
        sees(page, "You said: I am fay")


def test_a_session_from_github_expires_and_leads_back(model, web_modules, visit, review, tmp_path):
    github = ScriptedProvider()
    github.profile = {"id": 583231, "login": "octocat", "email": "octocat@example.com"}
    settings = f"session_hours = {15 / 3600}\n{model.settings()}"
    with in_thread(github.running()):
        other_site = github.url.replace("127.0.0.1", "localhost")
        with serving(tmp_path, settings, TEST_GITHUB=other_site) as server:
            page = visit(f"{server.url}/?a=1#b", leaves=True)
            sees(page, "Sign in to use this agent")
            review(page, "identity-visitor")
            follow(page, "Sign in")
            follow(page, "Authorize")
            expect(account(page)).to_contain_text("octocat")
            say(page, "Remember me")

            sees(page, "Your session has ended")
            assert "Remember me" not in page.content()
            review(page, "identity-ended")
            follow(page, "Sign in")
            follow(page, "Authorize")
            sees(page, "You said: Remember me")
            assert page.url == f"{server.url}/?a=1#b"
