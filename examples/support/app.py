"""Customer support: a chat with tools, tickets as workflows, and approvals by a manager.

Run it with `roost dev examples/support`, and open the address that it prints.
With `--sign-in`, a customer and a manager sign in with ALICE_KEY and MIA_KEY from `.env`.
"""

import re
import textwrap

from fastapi import Request
from pydantic import BaseModel
from shop import ARTICLES, Order, Shop, Ticket, shop
from tickets import HandleTicket

from actors import (
    ApiKeys,
    App,
    ChatAgent,
    Owner,
    PendingApproval,
    Role,
    RunInfo,
    Secret,
    User,
    allow,
    built_in_page,
    tool,
)


class Tickets(BaseModel):
    statuses: dict[str, str] = {}
    """By ticket id. Each of the customer's tabs sees it change."""
    subjects: dict[str, str] = {}
    """The first words of each ticket, by its id."""


class Support(ChatAgent[Tickets]):
    access = Owner()
    instructions = (
        "You help a shop's customers. Use your tools for orders, for questions about the shop, "
        "and to open a ticket. Answer in one or two sentences."
    )
    sql_migrations = ("CREATE VIRTUAL TABLE articles USING fts5(title, body, tokenize=porter)",)

    def on_start(self) -> None:
        if {row["title"]: row["body"] for row in self.sql("SELECT * FROM articles")} != ARTICLES:
            self.sql("DELETE FROM articles")
            for article in ARTICLES.items():
                self.sql("INSERT INTO articles VALUES (?, ?)", *article)

    @tool(idempotent=True)
    async def lookup_order(self, order_id: str) -> Order:
        """Find one of the customer's orders by its id."""
        return await shop.order(self.name, order_id)

    @tool(idempotent=True)
    def search_knowledge(self, query: str) -> list[str]:
        """Search the help articles on returns, shipping, passwords and the warranty."""
        # Quoted, so that no word of the customer's is read as search syntax.
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w{4,}", query)[:50]) or '""'
        rows = self.sql("SELECT body FROM articles(?) ORDER BY rank LIMIT 2", words)
        return [row["body"] for row in rows]

    @tool(approval=True)
    def create_ticket(self, text: str) -> str:
        """Open a support ticket that describes the customer's problem."""
        id = self.start_workflow(HandleTicket, self.name, text)
        self.state.subjects[id] = textwrap.shorten(text, 60, placeholder="…")
        return "The ticket is open. Updates will appear in this chat."

    def on_workflow_progress(self, run: RunInfo, progress: dict[str, str]) -> None:
        self.state.statuses[run.id] = progress["status"]
        if progress["status"] == "waiting for a manager":
            self.tell(run, "Your ticket has high priority, and is waiting for a manager.")

    def on_workflow_complete(self, run: RunInfo, output: str) -> None:
        self.tell(run, output)

    def on_workflow_error(self, run: RunInfo, error: str) -> None:
        self.state.statuses[run.id] = run.state
        self.send(shop.set_status, run.id, run.state)
        self.tell(run, "We could not process your ticket. Please open another.")

    def tell(self, ticket: RunInfo, news: str) -> None:
        subject = self.state.subjects.get(ticket.id)
        self.say(f"About your ticket “{subject}”\n\n{news}" if subject else news)


app = App(
    name="support",
    agents=[Support, Shop],
    workflows=[HandleTicket],
    static=built_in_page("support"),
    auth=ApiKeys({Secret("ALICE_KEY"): User("alice"), Secret("MIA_KEY"): User("mia", ["manager"])}),
)


@app.api.get("/api/orders")
async def list_orders(request: Request) -> list[Order]:
    return await shop.orders(request.user.id)


@app.api.get("/api/articles")
def list_articles() -> dict[str, str]:
    return ARTICLES


@app.api.get("/api/tickets")
async def list_tickets(request: Request) -> list[Ticket]:
    """A customer's own, or everyone's for a manager."""
    return await shop.tickets(None if Role("manager").admits(request.user) else request.user.id)


class Verdict(BaseModel):
    approved: bool
    reason: str = ""


@app.api.get("/api/approvals")
@allow(Role("manager"))
async def list_approvals(request: Request) -> list[PendingApproval]:
    """Tickets only. What a manager's own chat asks of them is decided in that chat."""
    return [each for each in await app.approvals(request.user) if each.source == "workflow"]


@app.api.post("/api/approvals/{id}", status_code=204)
@allow(Role("manager"))
async def decide(id: str, verdict: Verdict, request: Request) -> None:
    decide = app.approvals.approve if verdict.approved else app.approvals.reject
    await decide(id, by=request.user, reason=verdict.reason)
