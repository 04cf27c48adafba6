"""Sockets whose clients read slowly or not at all, on real connections."""

import asyncio
import random
import socket

import pytest
from websockets.client import ClientProtocol
from websockets.frames import CLOSE, PING
from websockets.protocol import OPEN
from websockets.server import ServerProtocol
from websockets.uri import parse_uri

from actors.ingress.transport.backlog import BacklogBudget
from actors.ingress.transport.websocket import WebSocket
from actors.settings import MIB
from tests.support.waiting import eventually


class Client:
    """It reads only when asked to."""

    async def connect(self, budget):
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        self.server = WebSocket(MIB, None, set(), budget)
        self.server._wire = ServerProtocol(state=OPEN)
        self._wire = ClientProtocol(parse_uri("ws://localhost"), state=OPEN, max_size=None)
        self._frames = []
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self.server, theirs)
        return self

    @property
    def is_cut_off(self):
        return self.server._transport.is_closing()

    def write(self, data, is_state=False):
        """Have the server write to this client."""
        self.server.write(self.server.encode(data, False), is_state)

    async def read(self):
        while not self._frames:
            data = await asyncio.get_running_loop().sock_recv(self.socket, MIB)
            assert data, "the connection has ended"
            self._wire.receive_data(data)
            self._frames += self._wire.events_received()
        return self._frames.pop(0)


@pytest.fixture
def budget():
    return BacklogBudget(16 * MIB)


@pytest.fixture
async def connect(budget):
    clients = []

    async def connect():
        clients.append(await Client().connect(budget))
        return clients[-1]

    yield connect
    for client in clients:
        client.socket.close()
        client.server._transport.abort()
    await eventually(lambda: (budget.used, budget.backlogs), (0, set()))


@pytest.mark.parametrize("unanswered", [0, 1])
@pytest.mark.parametrize("seed", range(5))
async def test_a_slow_client_gets_every_frame_whole_and_in_order(connect, seed, unanswered):
    dice, client = random.Random(seed), await connect()
    client.server._unanswered = unanswered  # Small frames are then gathered.
    sizes = [0, 10, 3000, 70_000, 256 * 1024 - 10, 256 * 1024, 600_000]
    messages, frames = [dice.randbytes(dice.choice(sizes)) for _ in range(40)], []

    for message in messages:
        client.write(message)
        if dice.random() < 0.3:
            frames.append(await client.read())
    client.server.keep_alive()
    client.server.keep_alive()
    client.server.hang_up(4000, "")
    frames += [await client.read() for _ in range(len(messages) + 2 - len(frames))]

    assert [frame.data for frame in frames[:-2]] == messages
    assert [frame.opcode for frame in frames[-2:]] == [PING, CLOSE]


async def test_a_stalled_client_gets_the_latest_state_before_a_result(connect):
    client = await connect()

    for number in range(100):
        client.write(bytes([number]) * MIB, is_state=True)
    client.write(b"result")
    client.write(b"\xff" * MIB, is_state=True)

    assert [(await client.read()).data[0] for _ in range(4)] == [0, 99, ord("r"), 255]


async def test_many_slow_clients_share_one_copy_of_a_large_state(connect, budget):
    clients = [await connect() for _ in range(100)]

    for client in clients:
        client.write(bytes(MIB), is_state=True)

    assert budget.used < 1.1 * MIB
    for client in clients:
        assert (await client.read()).data == bytes(MIB)


async def test_stalled_clients_share_a_budget_and_one_that_reads_is_spared(connect, budget):
    stalled, reader = [await connect() for _ in range(30)], await connect()

    for number, client in enumerate(stalled):
        client.write(bytes(MIB + number))
        assert budget.used <= 16 * MIB
    reader.write(bytes(8 * MIB))

    assert len((await reader.read()).data) == 8 * MIB
    assert 20 < sum(client.is_cut_off for client in stalled) < 30


async def test_one_client_is_cut_off_at_its_own_limit(connect):
    client = await connect()

    for _ in range(64):
        client.write(bytes(MIB))
    assert not client.is_cut_off
    for _ in range(2):
        client.write(bytes(MIB))
    assert client.is_cut_off
