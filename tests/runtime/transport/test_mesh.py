import asyncio
import socket
import ssl

import pytest
import uvloop

from actors.protocol.messages import Push
from actors.provision.cluster import certificates
from actors.runtime.node_environment import FOLDER_VARIABLE
from actors.runtime.transport.socket_mesh import Address, PeerGone, SocketMesh


@pytest.fixture
def become_node(tmp_path_factory, monkeypatch):
    """Peers made after a call are on a new node of the cluster that has this token."""

    def become(token="token"):
        monkeypatch.setenv(FOLDER_VARIABLE, str(folder := tmp_path_factory.mktemp("node")))
        return certificates.issue(folder, token, "127.0.0.1")

    return become


@pytest.fixture(params=["one machine", "cluster"])
def anywhere(request, become_node):
    if request.param == "cluster":
        become_node()


class Peer:
    addresses = {}  # noqa: RUF012

    def __init__(self, secret):
        self.mesh = SocketMesh(secret, self.find)
        self.mesh.router = self
        self.events = asyncio.Queue()

    @classmethod
    async def on(cls, node, secret="secret"):
        peer = cls(secret)
        cls.addresses[peer.mesh.id] = await peer.mesh.listen(node, "127.0.0.1")
        return peer

    async def find(self, peer):
        return self.addresses.get(peer)

    def receive(self, peer, message):
        self.events.put_nowait(message.data)

    def lost(self, peer):
        self.events.put_nowait("lost")

    def tell(self, other, data):
        self.mesh.send(other.mesh.id, Push("lab/a", "socket", data))


@pytest.mark.parametrize("node", ["here", "elsewhere"])
def test_messages_keep_their_order_when_both_ends_dial_at_once(node, anywhere):
    async def run():
        one, two = await Peer.on("here"), await Peer.on(node)
        messages = [b"%d" % n * (n % 50) ** 3 for n in range(300)]
        for message in messages:
            one.tell(two, message)
            two.tell(one, message)
            await asyncio.sleep(0)

        for peer in (one, two):
            assert [await peer.events.get() for _ in messages] == messages
        one.mesh.drop(two.mesh.id)
        assert [await one.events.get(), await two.events.get()] == ["lost", "lost"]

    uvloop.run(run())


async def test_a_peer_without_the_secret_is_neither_heard_nor_told():
    member, stranger = await Peer.on("here"), await Peer.on("here", "another secret")

    stranger.tell(member, b"in")
    member.tell(stranger, b"out")

    assert [await member.events.get(), await stranger.events.get()] == ["lost", "lost"]
    assert member.events.empty()
    assert stranger.events.empty()


async def test_garbage_on_the_port_is_dropped_at_once(anywhere):
    member = await Peer.on("here")
    port = Peer.addresses[member.mesh.id].port
    for garbage in (b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2\xc1\xc1"):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(garbage)

        assert await reader.read() == b""
        writer.close()


async def test_two_nodes_need_only_the_token_and_the_network_sees_no_message(become_node):
    become_node()
    one = await Peer.on("here")
    become_node()
    two = await Peer.on("elsewhere")
    port, seen = Peer.addresses[two.mesh.id].port, bytearray()

    async def copy(reader, writer):
        while data := await reader.read(65536):
            seen.extend(data)
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1") as tap:
        Peer.addresses[two.mesh.id] = Address("elsewhere", *tap.sockets[0].getsockname())
        for sender, receiver in ((one, two), (two, one)):
            sender.tell(receiver, b"marker" * 100_000)
            assert await receiver.events.get() == b"marker" * 100_000
        one.tell(two, b"last")
        await one.mesh.close()
        assert [await two.events.get(), await two.events.get()] == [b"last", "lost"]

    assert len(seen) > 1_200_000 and b"marker" not in seen


async def test_a_node_with_another_token_is_neither_heard_nor_told(become_node):
    become_node()
    member = await Peer.on("here")
    become_node("another token")
    stranger = await Peer.on("elsewhere")

    stranger.tell(member, b"in")
    member.tell(stranger, b"out")

    assert [await member.events.get(), await stranger.events.get()] == ["lost", "lost"]
    assert member.events.empty() and stranger.events.empty()


@pytest.mark.parametrize("has_certificate", [True, False])
async def test_a_node_hangs_up_on_a_client_without_a_certificate(become_node, has_certificate):
    files = become_node()
    address = Peer.addresses[(await Peer.on("here")).mesh.id]
    context = ssl.create_default_context(cafile=files.authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if has_certificate:
        context.load_cert_chain(files.certificate, files.key)

    reader, writer = await asyncio.open_connection(address.host, address.port, ssl=context)
    done, waiting = await asyncio.wait(
        [asyncio.create_task(reader.read())], timeout=0.2 if has_certificate else 20
    )

    assert bool(waiting) == has_certificate
    writer.transport.abort()
    await asyncio.gather(*done, *waiting, return_exceptions=True)


async def test_a_link_to_a_process_that_is_too_busy_to_answer_opens_and_closes(anywhere):
    member = await Peer.on("here")
    with socket.create_server(("127.0.0.1", 0)) as never_accepted:
        Peer.addresses["busy"] = Address("elsewhere", *never_accepted.getsockname())

        await member.mesh.connect("busy")
        assert member.mesh.is_linked("busy")
        await member.mesh.close()
        assert not member.mesh.is_linked("busy")


async def test_a_peer_with_no_lease_is_gone():
    member = await Peer.on("here")

    with pytest.raises(PeerGone):
        await member.mesh.connect("nobody")
