"""What the drills share: their machines, and clients of the app in `app/`."""

import asyncio
import contextlib
import re
import time
import urllib.error
import urllib.request

from actors.client import connect
from actors.errors import OutcomeUnknown
from tests.provision.cluster.machines import PORT, REPO, Machine
from tests.support.waiting import wait_until

APP = REPO / "tests/provision/cluster/app"
PATIENCE = 240
MACHINES = []


def machines(count, **variables):
    MACHINES.extend(Machine(len(MACHINES) + 1, variables) for _ in range(count))
    return MACHINES[-count:]


def run_drill(drill):
    """Run the coroutine. If it fails, show what each machine has logged."""
    try:
        asyncio.run(drill)
    except BaseException:
        for machine in MACHINES:
            with contextlib.suppress(AssertionError):
                print(f"--- {machine.address}\n{machine.logs()}")
        raise
    print("passed")


def page(machine, path="/"):
    with urllib.request.urlopen(machine.url + path, timeout=30) as response:
        return response.read().decode()


def health(machine):
    """The status and the text of its `/healthz`. The status is None if it does not answer."""
    try:
        return 200, page(machine, "/healthz")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return None, str(error)


async def until_serving(*nodes):
    await asyncio.to_thread(wait_until, lambda: all(n.listens(PORT) for n in nodes), PATIENCE)


async def call(machine, agent, method, *arguments):
    async with connect(machine.url, *agent.split("/")) as client:
        return await client.call(method, *arguments, timeout=PATIENCE)


async def figures(admin, name):
    """A metric's value for each ingress of a node."""
    async with admin.request("metrics") as response:
        text = (await response.aread()).decode()
    return [float(each) for each in re.findall(rf"^roost_ingress_{name}{{.*}} (.*)", text, re.M)]


async def agent_on(machine, through, prefix, kind="counter"):
    for number in range(30):
        if await call(through, f"{kind}/{prefix}{number}", "node") == machine.address:
            return f"{prefix}{number}"
    raise AssertionError(f"no agent woke on {machine.address}")


class Caller:
    """Increments one counter without a pause, and checks each answer against the last."""

    def __init__(self, machine, kind, name, pause=0.05):
        self.client = connect(machine.url, kind, name)
        self.count = self.unknown = self.drops = self.longest_wait = 0
        self._stopping, self._pause = False, pause

    async def __aenter__(self):
        await self.client.ready()
        self.client.listeners.append(self)
        self.count = await self.client.call("increment")
        self._task = asyncio.create_task(self._keep_calling())
        return self

    async def __aexit__(self, *_):
        self._stopping = True
        await self._task
        await self.client.close()

    async def _keep_calling(self):
        in_doubt = 0
        while not self._stopping:
            started = time.monotonic()
            try:
                count = await self.client.call("increment")
            except OutcomeUnknown:
                in_doubt, self.unknown = in_doubt + 1, self.unknown + 1
                continue
            assert self.count < count <= self.count + 1 + in_doubt
            self.count, in_doubt = count, 0
            self.longest_wait = max(self.longest_wait, time.monotonic() - started)
            await asyncio.sleep(self._pause)

    async def goes_on(self):
        seen = self.count
        while self.count < seen + 3:
            assert not self._task.done(), self._task.exception()
            await asyncio.sleep(0.05)

    def dropped(self, error):
        self.drops += 1

    def opened(self, *_):
        pass

    frame = ended = opened
