"""Programs that tests need. Some are fetched, and the others must be installed.

Mark a test of the latter `@pytest.mark.needs("strace", "ip")`, or call `require` in its fixture.
Where the program is missing, the test is skipped with the reason. In CI it fails instead.
"""

import asyncio
import os
import shutil
import subprocess

import platformdirs
import pytest
import rattler
from filelock import FileLock

# Many systems leave these folders off an ordinary user's PATH.
_SYSTEM_FOLDERS = ("/usr/sbin", "/sbin")


def from_conda_forge(program, package):
    """Return the path of a program, which is fetched into the user's cache at first use."""
    prefix = platformdirs.user_cache_path("roost", ensure_exists=True) / program
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "bin" / program).exists():
            virtual = rattler.VirtualPackage.detect()
            found = asyncio.run(rattler.solve(["conda-forge"], [package], virtual_packages=virtual))
            asyncio.run(rattler.install(found, prefix, show_progress=False))
    return prefix / "bin" / program


def require(*names):
    """Return the path of a program. Several names are alternatives for the same program."""
    path = os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS])
    found = [program for name in names if (program := shutil.which(name, path=path))]
    if not found:
        unavailable(f"This test needs {' or '.join(names)}, which is not installed.")
    return found[0]


def require_permission(what, *command):
    """Try a harmless command, to learn whether this user may do `what` on this machine."""
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        unavailable(f"This test needs permission to {what}. {result.stderr.strip()}")


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            require(name)
