from killable import Killable
from pydantic import BaseModel

from actors import Role, RunInfo, Workflow, rpc


class Expense(Workflow):
    async def run(self, purpose: str) -> str:
        details = {"purpose": purpose}
        decision = await self.approval("pay", by=Role("manager"), details=details)
        return "approved" if decision.approved else "denied"


class Claim(BaseModel):
    purpose: str
    status: str = "waiting"


class Claims(BaseModel):
    claims: dict[str, Claim] = {}


class Approval(Killable[Claims]):
    @rpc
    def claim(self, purpose: str) -> None:
        id = self.start_workflow(Expense, purpose)
        self.state.claims[id] = Claim(purpose=purpose)

    @rpc
    async def decide(self, id: str, approved: bool, reason: str) -> None:
        run = Expense.named(id)
        verdict = run.approve if approved else run.reject
        await verdict("pay", by=self.caller.user, reason=reason)

    def on_workflow_complete(self, run: RunInfo, output: str) -> None:
        self.state.claims[run.id].status = output

    def on_workflow_error(self, run: RunInfo, error: str) -> None:
        self.state.claims[run.id].status = run.state
