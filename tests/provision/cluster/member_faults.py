"""Faults to the three machines that keep Redis, with no Ray. It needs no root.

    python -m tests.provision.cluster.member_faults [FAULTS [SEED]]

Writers append to a list through Roost's own client. Every append that was acknowledged must still
be at its place in the end.
"""

import contextlib
import itertools
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import redis

from actors.storage.redis.clients import blocking_client
from tests.provision.cluster.without_ray import nodes, until_whole
from tests.support.waiting import wait_until


class Writers:
    def __init__(self, url):
        self.url, self.stopping = url, False
        self.acknowledged = []
        """When each began and ended, its place in the list, and its value."""
        self._values = itertools.count()
        self.threads = [threading.Thread(target=self._write, daemon=True) for _ in range(3)]

    def _write(self):
        client = blocking_client(self.url, 2)
        while not self.stopping:
            began, value = time.monotonic(), next(self._values)
            with contextlib.suppress(redis.RedisError):
                place = client.rpush("list", value) - 1
                self.acknowledged.append((began, time.monotonic(), place, value))
            time.sleep(0.02)

    def until_answered(self):
        now = time.monotonic()
        wait_until(lambda: self.acknowledged and self.acknowledged[-1][0] > now)

    def longest_wait(self, since):
        ends = sorted([since, *(end for _, end, *_ in self.acknowledged if end > since)])
        return max(later - earlier for earlier, later in itertools.pairwise(ends))


def run(members, count, dice):
    def start(*these):
        for each in these:
            each.start(None if each is members[0] else members[0])

    def lose_disk(node):
        node.lose_disk()
        writers.until_answered()
        start(node)

    def wipe_and_return_at_once(node):
        node.lose_disk()
        start(node)

    def restart(node):
        node.kill()
        start(node)

    def freeze(node):
        node.signal(signal.SIGSTOP)
        time.sleep(dice.uniform(1.5, 6))
        node.signal(signal.SIGCONT)

    def restart_all(_):
        for each in members:
            each.kill()
        start(*members)

    start(*members)
    until_whole(*members)
    writers, waits = Writers(members[0].url), defaultdict(list)
    for each in writers.threads:
        each.start()
    for number in range(1, count + 1):
        primary, _ = until_whole(*members)
        time.sleep(3)  # Until then the Sentinels may not know that a new replica is in step.
        writers.until_answered()
        fault = dice.choice([lose_disk, wipe_and_return_at_once, restart, freeze, restart_all])
        node, began = dice.choice([primary, primary, *members]), time.monotonic()
        fault(node)
        writers.until_answered()
        until_whole(*members)
        writers.until_answered()
        name = f"{fault.__name__} {'primary' if node is primary else 'replica'}"
        waits[name].append(writers.longest_wait(began))
        print(f"{number} {name} {waits[name][-1]:.1f} s", time.strftime("(%X)"), flush=True)
    writers.stopping = True
    for each in writers.threads:
        each.join()

    kept = dict(enumerate(map(int, blocking_client(writers.url, 10).lrange("list", 0, -1))))
    lost = [value for *_, place, value in writers.acknowledged if kept.get(place) != value]
    for name, found in sorted(waits.items()):
        median = statistics.median(found)
        print(f"  {name:32} {len(found):3} times, median {median:4.1f}, most {max(found):4.1f}")
    print(f"{count} faults, {len(writers.acknowledged)} acknowledged writes, {len(lost)} lost")
    assert not lost


def main(count="30", seed="1"):
    with tempfile.TemporaryDirectory() as folder, nodes(Path(folder), 3) as members:
        run(members, int(count), random.Random(int(seed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
