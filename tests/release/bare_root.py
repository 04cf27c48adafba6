"""A minimal Debian in a folder, which stands in for a new machine. It needs root and debootstrap.

It is given two things that a real machine would get from the open internet: uv, and a Python 3.12,
which here is conda-forge's.
"""

import asyncio
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import rattler
from uv import find_uv_bin

from tests.provision.cluster.machines import UNSHARE

USER = "ubuntu"
HOME = f"/home/{USER}"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# For a package mirror that has an authority of its own.
TRUST = dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"), _CERTIFICATES)


def run(label, command, **options):
    started = time.monotonic()
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    print(f"{time.monotonic() - started:6.0f} s  {label}", flush=True)
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


def make(root):
    """Do what an earlier run has not."""
    if not root.exists():
        extra = "--include=ca-certificates,curl,rsync,sudo"
        run("debootstrap", ["debootstrap", "--variant=minbase", extra, "stable", root])
    if not (root / "usr/local/bin/python3.12").exists():
        asyncio.run(_install_python(root / "usr/local"))
    for name in (_CERTIFICATES, "/etc/resolv.conf"):
        shutil.copy(name, root / name[1:])


async def _install_python(prefix):
    packages = await rattler.solve(
        ["conda-forge"], ["python=3.12", "pip"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)
    # The system may lack these, and Python's copies would hide that.
    for pattern in ("libgomp*", "libstdc++*", "libgcc_s*"):
        for library in (prefix / "lib").glob(pattern):
            library.unlink()
    (prefix / "bin/pip").unlink()
    (prefix / "bin/pip").write_text('#!/bin/sh\nexec python3 -m pip "$@"\n')
    (prefix / "bin/pip").chmod(0o755)


def reset(root):
    """Undo what a node's setup does."""
    subprocess.run(["chroot", root, "userdel", "--remove", USER], capture_output=True)
    subprocess.run(["chroot", root, "dpkg", "--purge", "libgomp1"], capture_output=True, check=True)


class Login:
    """A user with a new home, who may use sudo. Only uv's cache is left from the one before."""

    def __init__(self, root):
        self.root, self.home = root, root / HOME[1:]
        reset(root)
        subprocess.run(["chroot", root, "useradd", "-m", "-u1500", USER], check=True)
        (root / "etc/sudoers.d/user").write_text(f"{USER} ALL=(ALL) NOPASSWD:ALL\n")
        (root / "var/cache/uv").mkdir(exist_ok=True)
        os.chown(root / "var/cache/uv", 1500, 1500)
        self.put(Path(find_uv_bin()), "~/.local/bin/uv")

    def put(self, source, target):
        path = target.replace("~", str(self.home), 1)
        subprocess.run(["rsync", "-a", "--mkpath", source, path], check=True)
        subprocess.run(["chown", "-R", "1500:1500", self.home], check=True)

    def run(self, label, script, *, offline=False):
        """Whatever it leaves running ends with it."""
        variables = TRUST | {
            "HOME": HOME,
            "USER": USER,
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "UV_CACHE_DIR": "/var/cache/uv",
            "UV_PYTHON_DOWNLOADS": "never",
            "SSH_CONNECTION": "10.78.0.2 50000 10.78.0.1 22",
        }
        root = shlex.quote(str(self.root))
        network = "ip link set lo up; ip address add 10.78.0.1/32 dev lo" if offline else ""
        enter = f"""
            {network}
            mount --bind {root} {root}
            mount -t proc proc {root}/proc
            mount --rbind /dev {root}/dev
            mount -t tmpfs tmpfs {root}/dev/shm
            mount --rbind /sys {root}/sys
            mount -t tmpfs tmpfs {root}/tmp
            chroot --userspec={USER} {root} env -i -C {HOME} "$@"
            exit
        """
        unshare = [each for each in UNSHARE if offline or each != "--net"]
        inside = [*(f"{name}={value}" for name, value in variables.items()), "bash", "-ec", script]
        return run(label, [*unshare, "bash", "-ec", enter, "-", *inside])
