"""Runs work at once, in such a way that none of it outlives a failure."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

AT_ONCE = 8


async def for_each(
    items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int = AT_ONCE
) -> None:
    """The first error stops the rest, and is raised once they have stopped."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    count = min(at_once, len(items)) if isinstance(items, list) else at_once
    await together(*(worker() for _ in range(count)))


async def together(*work: Awaitable[T]) -> list[T]:
    """As `asyncio.gather`, but nothing goes on running after an error."""
    if len(work) == 1:
        return [await work[0]]
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def until_first(*work: Awaitable[object]) -> None:
    """Run all until one ends, and raise its error if it has one."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
