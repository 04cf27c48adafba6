"""Installs the last commit in each way that a new user might, and chats with the real model.

    python -m tests.release.installs [CASE...] [--oldest PYTHON] [--newest PYTHON] [--model NAME]

Run it before a release. It needs the network, git, uv and about 20 GB of disk. Each case has an
empty folder and an empty home. They share only the model, which the first of them downloads.
"""

import argparse
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from uv import find_uv_bin

from actors.provision.processes import ProcessGroup
from tests.support.paths import REPO
from tests.support.server import READY, free_port
from tests.support.waiting import wait_until

# Each two of installer, source and Python meet in some case.
CASES = {
    "clone": "newest",
    "pip-wheel": "oldest",
    "uv-wheel": "newest",
    "uv-git": "oldest",
    "pip-git": "newest",
}
OF_THIS_USER = re.compile(
    r"VIRTUAL_ENV|PYTHON.*|XDG_.*|ROOST_.*|HF_HOME|.*_CACHE(_DIR)?|UV_NO_SYNC"
)
HEAVY = re.compile(r"^(torch|nvidia|cuda|triton|vllm)\S*", re.M | re.I)


class Newcomer:
    """Someone with Python, uv and the system's programs, and nothing else."""

    def __init__(self, work, case, python, model):
        self.python, self.folder, home = python, work / case / "folder", work / case / "home"
        shutil.rmtree(work / case, ignore_errors=True)
        for path in (self.folder, home / "bin", home / ".cache/roost"):
            path.mkdir(parents=True)
        (home / "bin/uv").symlink_to(find_uv_bin())
        (work / "models").mkdir(exist_ok=True)
        (home / ".cache/roost/models").symlink_to(work / "models")
        self.env = {k: v for k, v in os.environ.items() if not OF_THIS_USER.fullmatch(k)} | {
            "HOME": str(home),
            "PATH": f"{self.folder}/env/bin:{home}/bin:/usr/bin:/bin",
            "HF_HOME": str(work / "hub"),
            "UV_PYTHON": python,
        }
        if model:
            self.env["ROOST_MODELS__DEFAULT__ENGINE"] = "local"
            self.env["ROOST_MODELS__DEFAULT__MODEL"] = model

    def run(self, command, typed=""):
        started = time.monotonic()
        done = subprocess.run(
            shlex.split(command),
            input=typed,
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
        )
        print(f"{time.monotonic() - started:6.0f} s  {command}", flush=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextlib.contextmanager
    def serving(self, command):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.env |= {"ROOST_PORT": str(port), "ROOST_URL": self.url}
        started, log = time.monotonic(), self.folder.with_name("server.log")
        with ProcessGroup() as group, log.open("w") as output:
            server = group.start(
                shlex.split(command), cwd=self.folder, env=self.env, stdout=output, stderr=output
            )
            wait_until(lambda: READY in log.read_text() or server.poll() is not None, 1800)
            assert server.poll() is None, log.read_text()
            print(f"{time.monotonic() - started:6.0f} s  {command}", flush=True)
            yield
            server.terminate()
            assert server.wait(120) in (0, -signal.SIGTERM), log.read_text()
        assert not re.search("Traceback|Warning", log.read_text()), log.read_text()

    def chat(self, command):
        reply = self.run(command, typed="What is the capital of France?\n")
        assert "Paris" in reply, reply
        for page in ("/", "/_roost/"):
            with urllib.request.urlopen(self.url + page) as answer:
                assert b"<script" in answer.read(), f"{page} was not built"

    def has_nothing_heavy(self, environment):
        installed = self.run(f"uv pip list --format freeze -p {environment}")
        assert "ray==" in installed and not HEAVY.search(installed), installed


def follow_the_readme(user, repository):
    user.run(f"git clone {repository} .")
    block = re.search(r"```sh\n(.*?)```", (user.folder / "README.md").read_text(), re.S)[1]
    serve, chat, test = (line.partition("#")[0].strip() for line in block.splitlines())
    with user.serving(serve):
        user.chat(chat)
    user.has_nothing_heavy(".venv")
    user.run(f"{test} --collect-only")
    print(user.run(f"{test} tests/agent -k sandbox").splitlines()[-1])


def start_a_project(user, installer, source):
    if installer == "pip":
        user.run(f"{user.python} -m venv env")
        user.run(f"pip install {source}")
    else:
        user.run("uv venv env")
        user.run(f"uv pip install -p env {source}")
    user.has_nothing_heavy("env")
    user.run("roost new my-app")
    with user.serving("roost dev my-app"):
        user.chat("roost chat")
    assert "jobs.md" in user.run("roost docs cron time zone")
    if installer == "uv":
        print(user.run("uv run --directory my-app pytest").splitlines()[-1])


def wheel_of(repository, work):
    """Built from the source archive, as an index would have it."""
    if not (work / "dist").exists():
        subprocess.run([find_uv_bin(), "build", "-q", "-o", work / "dist", repository], check=True)
    (wheel,) = (work / "dist").glob("*.whl")
    return wheel


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Some of {', '.join(CASES)}.")
    parser.add_argument("--oldest", default="3.11", help="A version that uv finds, or a path.")
    parser.add_argument("--newest", default="3.14", help="Likewise.")
    parser.add_argument("--model", help="Chat with this one, and not with the default model.")
    parser.add_argument("--keep", type=Path, help="Work here, and keep all that is installed.")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"There is no case {', '.join(unknown)}.")
    with tempfile.TemporaryDirectory() as scratch:
        work, repository = (options.keep or Path(scratch)).resolve(), Path(scratch, "roost")
        subprocess.run(["git", "clone", "-q", REPO, repository], check=True)
        for case in options.cases or CASES:
            find = [find_uv_bin(), "python", "find", "--system", getattr(options, CASES[case])]
            python = subprocess.check_output(find, text=True).strip()
            print(f"{case}, on {python}", flush=True)
            user = Newcomer(work, case, python, options.model)
            installer, _, source = case.partition("-")
            if case == "clone":
                follow_the_readme(user, repository)
            elif source == "git":
                start_a_project(user, installer, f"git+{repository.as_uri()}")
            else:
                start_a_project(user, installer, wheel_of(repository, work))
            if not options.keep:
                shutil.rmtree(work / case)
    print("All passed.")


if __name__ == "__main__":
    main()
