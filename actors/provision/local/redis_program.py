"""Finds a Redis server to run: the one on `PATH`, else conda-forge's build in the user's cache."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

from actors.errors import SetupError

_OLDEST_ALONE = (7, 0)
_OLDEST_VERSION = (7, 2)
"""The first that can say whether a replica has a write on its disk."""
_OLDEST = ".".join(map(str, _OLDEST_VERSION))


def find_redis(*, alone: bool = False) -> Path:
    """Return the program's path, downloading it first if this machine has none that is recent.

    A server that runs `alone`, with no replicas, may be older.
    """
    on_path = shutil.which("redis-server")
    if on_path and _version(on_path) >= (_OLDEST_ALONE if alone else _OLDEST_VERSION):
        return Path(on_path).absolute()

    cache = platformdirs.user_cache_path("roost", ensure_exists=True)
    prefix = cache / "redis"
    program = prefix / "bin" / "redis-server"
    complete = prefix / "complete"
    with FileLock(cache / "redis.lock"):
        if not (complete.exists() and program.exists()):
            print(f"Installing Redis from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(prefix))
            complete.touch()
    return program


def _version(program: str) -> tuple[int, int]:
    answer = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    version = re.search(r"\bv=(\d+)\.(\d+)", answer)
    return (int(version[1]), int(version[2])) if version else (0, 0)


async def _install(prefix: Path) -> None:
    import rattler

    try:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"redis-server>={_OLDEST}"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(packages, prefix, show_progress=False)
    except Exception as error:  # rattler's errors have no common base class.
        cause = str(error).partition("\n")[0]
        raise SetupError(
            f"Could not download Redis from conda-forge ({cause}). Check the network, or put "
            f"redis-server {_OLDEST} or newer on PATH, or set ROOST_REDIS_URL."
        ) from error
