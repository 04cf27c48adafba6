"""The Redis that Roost runs itself. It syncs each write to disk before it answers.

At most one server has a data folder open at a time. The server inherits the folder's lock, so the
folder stays locked for as long as the server runs, even if Roost itself has been killed.
"""

import logging
import os
import secrets
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote

import redis

from actors.errors import SetupError
from actors.provision.files import try_lock
from actors.provision.local import redis_files
from actors.provision.local.redis_compaction import Compactor
from actors.provision.local.redis_program import find_redis
from actors.provision.processes import ProcessGroup
from actors.runtime.node_environment import node_memory
from actors.settings import StorageSettings

logger = logging.getLogger(__name__)

_CONFIG = """
port 0
unixsocket {socket}
unixsocketperm 600
requirepass {password}
appendonly yes
appendfsync always
aof-load-truncated yes
save ""
repl-diskless-sync yes
repl-diskless-sync-delay 0
maxmemory {max_memory}
maxmemory-policy noeviction
loglevel warning
{more}
"""
_LOCK_WAIT_SECONDS = 20
_COMPACTION_CHECK_SECONDS = 1
_STEADY_SECONDS = 3
"""A server that ends sooner than this after its start is started again only after a pause."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 8
_FULL_DISK_BYTES = 1024 * 1024


def memory_for(storage: StorageSettings) -> int:
    """Without a limit on Redis, the kernel would end some process when memory ran out."""
    return max(node_memory() // 2, 2 * (storage.hot_bytes or 0))


class RedisServer:
    """Runs Redis on a Unix socket, and starts it again at the same address if it dies.

    `settings` are more lines for its configuration file.
    """

    def __init__(
        self,
        folder: Path,
        group: ProcessGroup,
        password: str | None = None,
        settings: str = "",
        max_memory: int = 0,
    ) -> None:
        self._folder = folder
        self._log = folder / "redis.log"
        self._group = group
        self._socket = group.scratch / f"redis-{secrets.token_hex(2)}.sock"
        self._password = password or secrets.token_hex(16)
        self._stopping = threading.Event()
        self._starting = threading.Lock()
        self._supervisor = threading.Thread(target=self._supervise, name="redis", daemon=True)
        self.url = f"unix://:{self._password}@{quote(str(self._socket))}"
        self._settings, self._max_memory = settings, max_memory

    @property
    def pid(self) -> int:
        return self._process.pid

    def __enter__(self) -> Self:
        """Return once the server has loaded its data and answers."""
        self._program = find_redis(alone=not self._settings)
        self._launch()
        self._supervisor.start()
        threading.Thread(target=self._keep_compact, name="compaction", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._starting:
            self._process.terminate()
        self._supervisor.join(10)
        self._process.kill()

    def _supervise(self) -> None:
        pause = 0.0
        while True:
            started = time.monotonic()
            status = self._process.wait()
            if self._stopping.is_set():
                return
            pause = 0 if time.monotonic() - started > _STEADY_SECONDS else pause
            problem = f"Redis ended with status {status}. {self._cause()}"
            while problem:
                logger.warning("%s", problem.strip())
                self._wait_to_restart(pause)
                pause = min(max(2 * pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
                with self._starting:
                    if self._stopping.is_set():
                        return
                    try:
                        self._launch()
                        problem = ""
                    except SetupError as error:
                        problem = str(error)

    def _wait_to_restart(self, pause: float) -> None:
        """On a full disk, Redis would load all its data and then exit at the first write."""
        if self._is_disk_full():
            logger.warning("Redis will start again as soon as there is room.")
            while self._is_disk_full() and not self._stopping.wait(_FIRST_PAUSE_SECONDS):
                pass
        else:
            logger.warning("Starting Redis again%s.", f" in {pause:g} s" if pause else "")
            self._stopping.wait(pause)

    def _keep_compact(self) -> None:
        compactor = Compactor(self._folder)
        with redis.Redis.from_url(self.url) as client:
            while not self._stopping.wait(_COMPACTION_CHECK_SECONDS):
                with suppress(redis.RedisError, OSError):
                    compactor.check(client)

    def _launch(self) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._try_to_start(repair=False) and not self._try_to_start(repair=True):
                raise SetupError(f"Redis could not start on {self._folder}. {self._cause()}")
            # Redis has loaded newer data, so this is only a stale copy, as a backup may leave.
            if not self._stopping.is_set():
                (self._folder / redis_files.SNAPSHOT).unlink(missing_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot keep data in {self._folder}: {error.strerror}.") from None

    def _try_to_start(self, *, repair: bool) -> bool:
        """With `repair`, it is started only if there was a torn write to remove."""
        with (self._folder / "lock").open("w") as lock:
            if not try_lock(lock, _LOCK_WAIT_SECONDS):
                raise SetupError(f"Another Redis is still using {self._folder}.")
            redis_files.check_manifest(self._folder)
            redis_files.remove_leftovers(self._folder)
            redis_files.trim_unwritten_tails(self._folder)
            if repair and not redis_files.cut_torn_write(self._folder, self._program):
                return False
            with self._log.open("w") as log:
                # The settings come on standard input, to keep the password out of `ps` and files.
                self._process = self._group.start(
                    [self._program, "-"],
                    cwd=self._folder,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                )
        assert self._process.stdin
        with self._process.stdin as config:
            socket = quoted(self._socket)
            text = _CONFIG.format(
                socket=socket,
                password=self._password,
                max_memory=self._max_memory,
                more=self._settings,
            )
            config.write(text.encode())
        with redis.Redis.from_url(self.url) as client:
            while not (self._stopping.is_set() or answers(client)):
                if self._process.poll() is not None:
                    return False
                time.sleep(0.01)
        return True

    def _cause(self) -> str:
        """Why Redis has exited, as far as that shows. On a full disk it cannot write its log."""
        if self._is_disk_full():
            return f"The disk that holds {self._folder} is full."
        try:
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            free = shutil.disk_usage(self._folder).free
        except OSError as error:
            return f"Cannot read {self._log}: {error.strerror}."
        if "AOF write error" in last_line or self._process.returncode == -signal.SIGXFSZ:
            return (
                f"It could not write to the disk that holds {self._folder}, which has "
                f"{free / 1e6:,.0f} MB free. A quota or a limit on file size may also be the cause."
            )
        # A server that was killed has only logged its start.
        return last_line if self._process.returncode > 0 else ""

    def _is_disk_full(self) -> bool:
        try:
            disk = os.statvfs(self._folder)
        except OSError:
            return False
        # Root may use the blocks that a file system reserves.
        blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
        return disk.f_blocks > 0 and blocks * disk.f_frsize < _FULL_DISK_BYTES


def quoted(path: Path) -> str:
    """The path as a value in a configuration file."""
    return '"' + "".join(f"\\x{byte:02x}" for byte in os.fsencode(path)) + '"'


def answers(client: redis.Redis) -> bool:
    """Whether the server is up and has finished loading its data."""
    try:
        return bool(client.ping())
    except (redis.ConnectionError, redis.TimeoutError):
        return False
