"""The work of `benchmarks/apps/side_by_side.py`, on Restate's Python SDK."""

import restate

counter = restate.VirtualObject("counter")
steps = restate.Workflow("steps")


@counter.handler()
async def increment(context: restate.ObjectContext) -> dict[str, int]:
    stored = await context.get("count")
    count = 1 if stored is None else stored + 1
    context.set("count", count)
    return {"count": count}


async def echo(number: int) -> int:
    return number


@steps.main()
async def run(context: restate.WorkflowContext, count: int) -> int:
    options = restate.RunOptions(type_hint=int)
    return sum([await context.run_typed(f"step {n}", echo, options, n) for n in range(count)])


app = restate.app([counter, steps])
