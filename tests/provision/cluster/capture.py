"""The drill that records what passes between a cluster's machines. It needs tcpdump."""

import asyncio
import collections
import contextlib
import re
import secrets
import socket
import ssl
import struct
import subprocess

from actors.client.network import Endpoint
from tests.provision.cluster.kit import APP, PATIENCE, agent_on, call, machines, page, until_serving
from tests.provision.cluster.machines import HOME, PORT, REPO, SHARED, Project

CLIENT = "10.77.0.254"
# A TLS handshake, the TLS alert that answers a probe which sends nothing, and SSH.
ENCRYPTED = (b"\x16\x03", b"\x15\x03", b"SSH-")


@contextlib.contextmanager
def recording(file):
    command = ["tcpdump", "-i", "lan", "-Z", "root", "-B", "200000", "--immediate-mode", "-w", file]
    with subprocess.Popen([*command, "ip"], stderr=subprocess.PIPE, text=True) as tcpdump:
        try:
            assert "listening" in tcpdump.stderr.readline()
            yield
        finally:
            tcpdump.terminate()
        assert "\n0 packets dropped by kernel" in (counts := tcpdump.stderr.read()), counts


def streams(file):
    """The bytes of each direction of each connection, by its two addresses and two ports."""
    data, at, found = file.read_bytes(), 24, collections.defaultdict(bytearray)
    while at < len(data):
        (length,) = struct.unpack_from("I", data, at + 8)
        packet, at = data[at + 30 : at + 16 + length], at + 16 + length
        segment = packet[(packet[0] & 15) * 4 :]
        ends = socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20])
        if packet[9] != socket.IPPROTO_TCP:
            found[*ends, 0, 0] += segment
        elif payload := segment[(segment[12] >> 4) * 4 :]:
            found[*ends, *struct.unpack_from("!HH", segment)] += payload
    return found


def open_ports(machine):
    """The ports that other machines can reach, each with its process's command line."""
    for line in machine.run("ss", "-Htulnp").splitlines():
        host, _, port = line.split()[4].rpartition(":")
        if not re.search(r"127\.0\.0\.1|\[::1\]", host):
            pid = re.search(r"pid=(\d+)", line)[1]
            yield int(port), machine.run("ps", "-o", "args=", "-p", pid)


def speaks_tls(machine, port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(
        cadata=machine.run("cat", f"{HOME}/.roost-node/tls/authority.crt")
    )
    context.set_alpn_protocols(["h2"])
    try:
        with socket.create_connection((machine.address, port), 10) as plain:
            context.wrap_socket(plain, server_hostname=machine.address).close()
    except OSError:
        return False
    return True


async def capture():
    """A marker in an agent's state, its code and a model's prompt never crosses the network."""
    marker, pretend = secrets.token_hex(16), str(REPO / "tests/provision/cluster/pretend")
    head, worker = machines(2, PYTHONPATH=pretend)
    (gpu,) = machines(1, PYTHONPATH=pretend, RAY_OVERRIDE_RESOURCES='{"GPU": 1}')
    nodes = [head, worker, gpu]
    project = Project(APP, head, [worker, gpu])
    project.edit("app.py", '"one"', repr(marker))
    project.edit("app.py", "count: int = 0", "count: int = 0\n    note: str = ''")
    project.edit(
        "app.py", "self.state.count += 1", "self.state.count += 1; self.state.note = VERSION"
    )
    (SHARED / "model_index.json").write_text("{}")
    model = f'[models.draw]\nengine = "torch"\nmodel = "{SHARED}"\n'
    (project.root / "roost.toml").write_text(model)

    with recording(file := HOME / "lan.pcap"):
        project.up()
        assert "grpc" not in (said := project.run("roost", "deploy")), said
        await until_serving(*nodes)
        for number, machine in enumerate(nodes):
            agent = f"counter/{await agent_on(machine, head, f'on-{number}-')}"
            for through in nodes:
                await call(through, agent, "increment")
                assert await call(through, agent, "version") == marker
        admin = Endpoint(head.url, token=head.run("roost", "node", "token"))
        path = "_roost/api/gateway/v1/images/generations"
        asked = {"model": "draw", "prompt": marker}
        async with admin.request(path, "POST", json=asked, timeout=PATIENCE) as response:
            await response.aread()
        assert response.json()["data"]
        page(head, f"/?{marker}")
        await asyncio.sleep(2)

    seen = streams(file)
    between = {key: data for key, data in seen.items() if CLIENT not in key}
    assert any(marker.encode() in data for key, data in seen.items() if CLIENT in key)
    plain = {
        key: bytes(data[:40]) for key, data in between.items() if not data.startswith(ENCRYPTED)
    }
    leaks = [key for key, data in between.items() if marker.encode() in data]
    print(f"  between nodes: {sum(map(len, between.values())):,} bytes in {len(between)} streams")
    print(f"  of those, not encrypted: {len(plain)}, and with the marker: {len(leaks)}")

    ports = [(machine, *each) for machine in nodes for each in open_ports(machine)]
    others = [(port, command) for machine, port, command in ports if not speaks_tls(machine, port)]
    print(f"  open ports: {len(ports)}, and without TLS: {sorted({port for port, _ in others})}")
    unexpected = [
        (port, command[:160])
        for port, command in others
        if port not in (22, PORT) and command != "ray::RuntimeEnvAgent"
    ]
    assert (leaks, plain, unexpected) == ([], {}, []), (leaks, plain, unexpected)
