"""The work that Roost and the systems in `benchmarks/peers` all do."""

from pydantic import BaseModel
from starlette.requests import Request

from actors import Agent, App, Workflow, rpc


class Count(BaseModel):
    count: int = 0


class Counter(Agent[Count]):
    def on_request(self, request: Request) -> dict[str, int]:
        return {"count": self.increment()}

    @rpc
    def increment(self) -> int:
        self.state.count += 1
        return self.state.count


async def echo(number: int) -> int:
    return number


class Steps(Workflow):
    async def run(self, count: int) -> int:
        return sum([await self.step(f"step {number}", echo, number) for number in range(count)])


app = App(name="side-by-side", agents=[Counter], workflows=[Steps])


@app.api.post("/steps/{key}")
async def steps(key: str, count: int) -> object:
    run = Steps.named(key)
    await run.start(count)
    return (await run.wait()).output
