"""Nodes on loopback addresses that run everything but Ray: the daemon, Redis and Sentinel.

Run as a program, this is the `roost` command with an idle process in place of Ray.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys

import psutil
import redis

from actors.provision.cluster import certificates, daemon, election, pulse
from actors.provision.cluster.redis_access import REDIS_PORT, SENTINEL_PORT, RedisAccess
from actors.provision.cluster.roster import read_roster
from actors.provision.local.redis_program import find_redis
from tests.support.paths import REPO
from tests.support.waiting import wait_until

TOKEN = "a token that is long enough for a test"


class Node:
    def __init__(self, home, address, access):
        self.home, self.address, self._access = home, address, access
        self.folder = home / ".roost-node"
        self._process = None

    def start(self, join=None, **variables):
        role = f"--join={join.address}" if join else "--head"
        self.roost("start", "--foreground", role, **variables)

    def roost(self, *arguments, **variables):
        self.home.mkdir(exist_ok=True)
        (self.folder / "variables.json").unlink(missing_ok=True)
        path = f"{find_redis().parent}:{os.environ['PATH']}"
        given = {"HOME": str(self.home), "PATH": path, "RAY_AUTH_TOKEN": TOKEN} | variables
        command = ["node", *arguments, f"--address={self.address}"]
        with self.home.with_suffix(".log").open("a") as log:
            self._process = psutil.Popen(
                [sys.executable, "-m", __name__, *command],
                env=given,
                cwd=REPO,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def refusal(self, *arguments):
        """What a command that must fail prints, when it is run beside the node."""
        command = [sys.executable, "-m", __name__, "node", *arguments]
        done = subprocess.run(
            command, env={"HOME": str(self.home)}, cwd=REPO, capture_output=True, text=True
        )
        assert done.returncode == 1
        return done.stdout + done.stderr

    @property
    def log(self):
        return self.home.with_suffix(".log").read_text()

    @property
    def has_ended(self):
        return self._process.poll() is not None

    def signal(self, number):
        processes = [self._process, *self._process.children(recursive=True)]
        for each in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(number)

    def kill(self):
        if self._process and not self.has_ended:
            self.signal(signal.SIGKILL)
            self._process.wait()

    def lose_disk(self):
        self.kill()
        shutil.rmtree(self.home)

    @property
    def variables(self):
        """What Ray would be started with."""
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.folder / "variables.json").read_text())
        return {}

    @property
    def head(self):
        return self.variables.get("ROOST_NODE_HEAD")

    @property
    def members(self):
        return set(roster.members) if (roster := read_roster(self.folder)) else set()

    @property
    def name(self):
        return read_roster(self.folder).name

    @property
    def other_sentinels(self):
        with contextlib.suppress(redis.RedisError):
            return len(self.redis("SENTINEL", "SENTINELS", self.name, port=SENTINEL_PORT))
        return None

    @property
    def url(self):
        return self._access.app_url(self.name, sorted(self.members))

    def redis(self, *command, port=REDIS_PORT):
        with self._access.client(self.address, port) as client:
            return client.execute_command(*command)

    @property
    def role(self):
        """None while its Redis takes no connections."""
        with contextlib.suppress(redis.RedisError):
            return self.redis("ROLE")[0].decode()
        return None


@contextlib.contextmanager
def nodes(folder, count):
    """Their addresses are random, so that several clusters can use the same ports."""
    dice = random.SystemRandom()
    network = f"127.{dice.randrange(1, 255)}.{dice.randrange(256)}"
    access = RedisAccess(TOKEN, certificates.issue(folder, TOKEN))
    made = [Node(folder / f"node{n}", f"{network}.{n}", access) for n in range(1, count + 1)]
    try:
        yield made
    except BaseException:
        for each in made:
            with contextlib.suppress(FileNotFoundError):
                print(f"--- {each.address}\n{each.log[-6000:]}")
        raise
    finally:
        for each in made:
            each.kill()


def until_whole(*members):
    """Wait for a primary, replicas that hold its data, and one head. Return those two nodes."""
    addresses = {each.address for each in members}

    def leaders():
        roles, heads = [each.role for each in members], {each.head for each in members}
        is_whole = sorted(map(str, roles)) == ["master"] + ["slave"] * (len(members) - 1)
        if is_whole and len(heads) == 1 and heads <= addresses:
            head = next(each for each in members if each.address in heads)
            return members[roles.index("master")], head
        return None

    return wait_until(leaders)


if __name__ == "__main__":
    from actors.cli import main

    daemon.NODE_COMMAND = os.environ.get("IN_PLACE_OF_RAY", "sleep 3600").split()
    election.LOST_SECONDS = float(os.environ.get("LOST_SECONDS", election.LOST_SECONDS))
    pulse.START_SECONDS = float("inf")
    pulse.SILENT_SECONDS = 2
    main()
