"""How an idle worker sleeps and is woken."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from actors.provision.launcher import CAN_FORK, doze


@pytest.fixture
def alarm(tmp_path, monkeypatch):
    monkeypatch.setattr(doze, "_ALERT_SECONDS", 0)
    monkeypatch.setattr(doze, "_NAP_SECONDS", 60)
    os.mkfifo(pipe := tmp_path / "alarm")
    return pipe


@pytest.mark.skipif(not CAN_FORK, reason="Workers are forked only on Linux.")
def test_each_alarm_wakes_every_idle_worker_once(alarm):
    workers = [doze.Doze(alarm) for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        for _ in range(2):
            naps = [threads.submit(worker.nap) for worker in workers]
            assert not wait(naps, timeout=0.05).done
            doze.wake_all(alarm)
            assert not wait(naps, timeout=30).not_done
    for worker in workers:
        worker.end()


def test_a_worker_with_work_neither_naps_nor_keeps_the_pipe(alarm):
    worker = doze.Doze(alarm)
    worker.end()

    assert ThreadPoolExecutor().submit(worker.nap).result(timeout=30) is None
    with pytest.raises(OSError, match=r"not configured|No such device"):
        os.open(alarm, os.O_WRONLY | os.O_NONBLOCK)
    doze.wake_all(alarm)
