"""Freezes a process, as a long pause of its machine would."""

from contextlib import contextmanager, suppress

import psutil

from tests.support.waiting import wait_until

_STILL = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)


def freeze(process):
    """One thread takes the signal, and the others go on answering until that one gets a core."""
    process.suspend()
    wait_until(lambda: _is_still(process))


@contextmanager
def frozen(pid):
    freeze(process := psutil.Process(pid))
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def _is_still(process):
    try:
        return all(psutil.Process(each.id).status() in _STILL for each in process.threads())
    except psutil.NoSuchProcess:
        return not process.is_running()
