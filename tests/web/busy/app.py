"""An app with more of everything than one page of the console shows, and with things that fail."""

from pathlib import Path

from actors import (
    Agent,
    App,
    McpAgent,
    McpContext,
    Retry,
    SignedIn,
    UserError,
    Workflow,
    prompt,
    rpc,
    tool,
)

NEW_CODE = Path(__file__).with_name("new-code")


class Store(Agent):
    sql_migrations = ("CREATE TABLE items (number INTEGER)",)

    @rpc
    def fill(self) -> None:
        for number in range(130):
            self.kv[f"key-{number:03}"] = number
            self.schedule(self.count, number, every=9000 + number)
        self.schedule(self.count, -1, cron="0 9 1 1 *", timezone="Asia/Kolkata")
        for number in range(2500):
            self.sql("INSERT INTO items VALUES (?)", number)

    def count(self, number: int) -> None:
        pass

    @rpc
    def chatter(self, first: int, lines: int) -> None:
        for number in range(first, first + lines):
            print(f"Line {number}")

    @rpc
    def fail(self) -> None:
        raise OSError("The roof leaks.")

    @rpc
    def echo(
        self,
        first: int = 1,
        second: int = 2,
        /,
        note: str | None = "usual",
        *rest: int,
        **more: int,
    ) -> str:
        return repr((first, second, note, rest, more))


class Audit(Workflow):
    async def run(self) -> None:
        await self.step("ask", self.ask, retry=Retry(attempts=1))

    async def ask(self) -> None:
        await self.ai.chat("Count the stock")
        raise OSError("The ledger is wet.")


class Packing(Workflow):
    async def run(self) -> None:
        raise UserError("There are no boxes.")


class Permit(Workflow):
    async def run(self, number: int) -> None:
        await self.step("number", self.check)
        await self.approval("grant", by=SignedIn(), details=f"Permit {number}")

    async def check(self) -> None:
        pass


class Order(Workflow):
    async def run(self) -> None:
        await self.step("price", self.price, 2 if NEW_CODE.exists() else 1)
        await self.event("paid")
        await self.approval("ship", by=SignedIn(), details={"to": "Oslo"})
        await self.child("pack", Packing)

    async def price(self, amount: int) -> int:
        return amount


class Tools(McpAgent):
    @tool
    def refuse(self) -> str:
        raise UserError("The shop is shut.")

    @tool
    async def reset(self, context: McpContext) -> str:
        return "It is reset." if await context.confirm("Really reset?") else "It is kept."

    @prompt
    def greet(self) -> str:
        return "Hello."


app = App(
    name="busy", agents=[Store], workflows=[Audit, Order, Packing, Permit], mcp={"/mcp": Tools}
)
