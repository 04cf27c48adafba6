"""What happens to a ticket. It outlives crashes and deploys, and may wait a month for a manager."""

from datetime import timedelta
from typing import Literal

from pydantic import BaseModel
from shop import shop

from actors import Decision, Retry, Role, StepFailed, Workflow


class Triage(BaseModel):
    priority: Literal["normal", "high"]


class Answer(BaseModel):
    solved: bool
    reply: str


class HandleTicket(Workflow):
    """Classify a ticket, try to resolve it, and else escalate it."""

    async def run(self, customer: str, text: str) -> str:
        await self.step("open", shop.open_ticket, self.id, customer, text)
        await self.progress({"status": "open"})
        triage = await self.step("classify", self.classify, text, retry=Retry(attempts=5))
        news = "Your ticket has gone to our support team, who will write to you."
        if triage.priority == "high":
            await self.move_to("waiting for a manager")
            decision = await self.ask_manager(text)
            if decision is not None and not decision.approved:
                await self.move_to("declined")
                return f"A manager has declined your ticket. {decision.reason}".strip()
            if decision is not None:
                news = f"{news} A manager has approved it. {decision.reason}".strip()
        else:
            await self.move_to("looking for an answer")
            if reply := await self.try_to_resolve(text):
                await self.move_to("resolved")
                return reply
        await self.move_to("escalated")
        return news

    async def move_to(self, status: str) -> None:
        await self.step(f"mark as {status}", shop.set_status, self.id, status)
        await self.progress({"status": status})

    async def ask_manager(self, text: str) -> Decision | None:
        """None if no manager looks at the ticket, which then goes ahead."""
        try:
            return await self.approval(
                "escalate", by=Role("manager"), details={"text": text}, timeout=timedelta(days=30)
            )
        except TimeoutError:
            return None

    async def try_to_resolve(self, text: str) -> str | None:
        try:
            answer = await self.step("resolve", self.answer, text)
        except StepFailed:
            return None
        return answer.reply if answer.solved else None

    async def classify(self, text: str) -> Triage:
        instructions = (
            "Give this support ticket a priority. It is high if it is about a wrong charge, a "
            "missing refund or other lost money, or about danger. Otherwise it is normal."
        )
        return await self.ai.chat(text, instructions=instructions, output=Triage)

    async def answer(self, text: str) -> Answer:
        if not (articles := await self.agent.search_knowledge(text)):
            return Answer(solved=False, reply="")
        instructions = f"Reply briefly. It is solved only if these articles answer it: {articles}"
        return await self.ai.chat(text, instructions=instructions, output=Answer)
