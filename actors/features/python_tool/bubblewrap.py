"""The command that makes a sandbox. Nothing of the machine is inside unless it is named here."""

import platform
import shutil
import site
import sys
import sysconfig
from pathlib import Path

from actors.errors import Unavailable
from actors.features.python_tool import packages, seccomp

DISK = "/tmp"
FOLDER = "/tmp/files"

_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_DATA = ("/etc/ld.so.cache", "/usr/share/zoneinfo", "/dev/null")
_ENVIRONMENT = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "MPLBACKEND": "module://roost_plots",
    # Each of these would reserve memory for every core of the machine.
    "MALLOC_ARENA_MAX": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def no_sandbox(reason: str) -> Unavailable:
    return Unavailable(
        f"Python cannot run, because this server has no sandbox for it: {reason} It needs Linux "
        "that allows user namespaces, and bubblewrap 0.7 or later: apt install bubblewrap"
    )


def system_call_filter() -> bytes:
    if sys.platform != "linux" or platform.machine() not in seccomp.PROCESSORS:
        raise no_sandbox(f"it is {platform.system()} on {platform.machine()}.")
    return seccomp.program_for(platform.machine())


def command(chosen: tuple[str, ...], disk_bytes: int, filter_fd: int) -> list[str]:
    if not (bwrap := shutil.which("bwrap")):
        raise no_sandbox("bwrap is not installed.")
    python = str(Path(sys.executable).resolve())
    words = [bwrap, "--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534"]
    words += ["--hostname", "sandbox", "--cap-drop", "ALL", "--seccomp", str(filter_fd)]
    words += ["--die-with-parent", "--new-session"]
    words += ["--size", str(disk_bytes), "--tmpfs", DISK, "--dir", FOLDER]
    for name, value in _ENVIRONMENT.items():
        words += ["--setenv", name, value]
    shown = [*_LIBRARIES, str(Path(sys.base_prefix).resolve() / "lib")]
    for path in dict.fromkeys([*shown, *_DATA, python]):
        words += ["--dev-bind" if path.startswith("/dev/") else "--ro-bind-try", path, path]
    for path in _hidden_within(shown):
        words += ["--tmpfs", path, "--remount-ro", path]
    for name, source in packages.contents(chosen).items():
        words += ["--ro-bind", str(source), f"/packages/{name}"]
    words += ["--ro-bind", str(Path(__file__).with_name("guest")), "/roost"]
    # Models have learnt to look for the user's files in /mnt/data.
    words += ["--symlink", FOLDER, "/mnt/data", "--remount-ro", "/", "--chdir", FOLDER]
    return [*words, python, "-I", "-S", "-B", "-u", "-X", "utf8", "/roost/runner.py"]


def _hidden_within(shown: list[str]) -> list[str]:
    """Other packages and the app itself may lie among the libraries, under several names."""
    private = [*site.getsitepackages([sys.base_prefix, sys.prefix, "/usr"]), *sys.path, "."]
    folders = {Path(each).resolve() for each in private if Path(each).is_dir()}
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    needed = {standard / "lib-dynload", *(standard / "lib-dynload").parents}
    folders -= needed | {Path(each).resolve() for each in shown}
    hidden = {
        root / folder.relative_to(root.resolve())
        for root in map(Path, shown)
        for folder in folders
        if folder.is_relative_to(root.resolve())
    }
    return sorted(str(each) for each in hidden if hidden.isdisjoint(each.parents))
