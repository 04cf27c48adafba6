"""Calls a second, against the peer. Each socket has one call in flight, and checks its answer."""

import functools
from collections.abc import Callable

from benchmarks.harness.benchmark import (
    AUTO,
    EVERYONE,
    OWN,
    SHARED,
    Benchmark,
    Figures,
    Measure,
    Target,
    benchmark,
    expect,
)
from benchmarks.harness.clients import Socket
from benchmarks.harness.contender import Contender
from benchmarks.harness.load import (
    RATE,
    HttpCounters,
    Step,
    Subscribers,
    counting,
    each,
    echoing,
    throughput,
)


def _against_peer(*, own: float, shared: float, **quick: float) -> Callable[[Measure], Benchmark]:
    targets = [
        Target(RATE, contender, times, at_least=True, times_peer=True)
        for contender, times in ((AUTO, own), (OWN, own), (SHARED, shared))
    ]
    return benchmark(*targets, quick={"seconds": 1, **quick}, contenders=EVERYONE)


async def _a_socket_each(
    contender: Contender, agents: int, seconds: float, step: Callable[[Socket], Step]
) -> Figures:
    with contender.serve() as server:
        sockets = await each(server.new_agents(agents), server.socket)
        return await throughput(server, [step(socket) for socket in sockets], seconds)


@_against_peer(own=3, shared=8, agents=8)
async def write(contender: Contender, *, agents: int = 64, seconds: float = 5) -> Figures:
    """State write, with a socket for each agent."""
    return await _a_socket_each(contender, agents, seconds, counting)


@_against_peer(own=2, shared=5, agents=8)
async def insert(contender: Contender, *, agents: int = 64, seconds: float = 5) -> Figures:
    """SQL insert and row count, with a socket for each agent."""
    return await _a_socket_each(
        contender, agents, seconds, lambda socket: counting(socket, "insert", "a short note")
    )


@_against_peer(own=2, shared=2)
async def contended(contender: Contender, *, sockets: int = 16, seconds: float = 5) -> Figures:
    """State write, from many sockets on one agent."""
    counts: list[int] = []

    async def increment(socket: Socket) -> None:
        counts.append(await socket.call("increment"))

    with contender.serve() as server:
        writers = await each(server.new_agents(1) * sockets, server.socket)
        steps = [functools.partial(increment, socket) for socket in writers]
        figures = await throughput(server, steps, seconds)
    expect("the counts", sorted(counts), list(range(1, len(counts) + 1)))
    return figures


@_against_peer(own=1, shared=2, agents=8)
async def echo(contender: Contender, *, agents: int = 64, seconds: float = 5) -> Figures:
    """A call that stores nothing, with a socket for each agent."""
    return await _a_socket_each(contender, agents, seconds, echoing)


@_against_peer(own=1, shared=1)
async def single(contender: Contender, *, seconds: float = 5) -> Figures:
    """State write on one socket, one call at a time."""
    return await _a_socket_each(contender, 1, seconds, counting)


@_against_peer(own=2, shared=2, agents=8)
async def http(contender: Contender, *, agents: int = 64, seconds: float = 5) -> Figures:
    """State write by HTTP POST, with a kept-alive connection for each agent."""
    with contender.serve() as server:
        counters, paths = HttpCounters(server), server.new_agents(agents)
        await each(paths, counters.increment)
        steps = [functools.partial(counters.increment, path) for path in paths]
        return await throughput(server, steps, seconds)


@_against_peer(own=2, shared=2, sockets=100)
async def broadcast(contender: Contender, *, sockets: int = 1000, seconds: float = 5) -> Figures:
    """One change at a time, which counts as a call once every socket has it."""
    with contender.serve() as server:
        subscribers = Subscribers(await each(server.new_agents(1) * sockets, server.socket))
        return await throughput(server, [subscribers.increment], seconds)
