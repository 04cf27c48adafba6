"""The starter's page and the console, behind each way to sign in."""

import os

from actors import JWT, OIDC, App, ChatAgent, GitHub, Owner, Role, Secret, built_in_page


class Assistant(ChatAgent):
    access = Owner()


if url := os.environ.get("TEST_GITHUB"):
    provider = GitHub("client", "secret", url=url)
else:
    provider = OIDC(os.environ["TEST_ISSUER"], "roost", Secret("CLIENT_SECRET"))

app = App(
    name="shop",
    agents=[Assistant],
    static=built_in_page("starter"),
    auth=[JWT(Secret("TOKEN_KEY"), audience="my-app"), provider],
    admin=Role("ops"),
)
