"""`python_tool()`. Each guard is tried on a file, server or process that its test sets up."""

import base64
import itertools
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack

import psutil
import pytest

from actors import Agent, App, ChatAgent, ClientFiles, python_tool
from actors.client import Chat
from actors.errors import SetupError
from actors.features import slots
from actors.features.python_tool import tool as tool_module
from actors.features.python_tool.process import Process
from actors.settings import MIB
from actors.testing import Call, Sandbox
from tests.support.tool_use import files_in, reply_with_call, result_in, use
from tests.support.waiting import eventually


class Analyst(ChatAgent):
    features = (ClientFiles(max_files=20),)
    tools = (
        python_tool(packages=[], memory_bytes=256 * MIB, disk_bytes=8 * MIB),
        python_tool(name="plot", packages=["matplotlib"]),
        python_tool(name="brief", packages=[], seconds=0.3),
        python_tool(name="narrow", packages=[], folder="open"),
    )

    async def keep(self, path: str, data: bytes) -> None:
        await self.files.put(path, data)

    async def kept(self) -> dict[str, bytes]:
        return {file.path: await self.files.read(file.path) for file in await self.files.list()}


class Unserved(ChatAgent):
    tools = Analyst.tools


class Plain(Agent):
    async def work(self) -> bytes:
        await self.ai.chat("Go.", tools=Analyst.tools)
        return await self.files.read("a.txt")


@pytest.fixture
async def roost(bubblewrap):
    async with Sandbox(App([Analyst, Unserved, Plain])) as sandbox:
        yield sandbox


@pytest.fixture
def run(roost):
    return lambda code, tool="run_python": use(roost, Analyst, tool, code=code)


@pytest.fixture
def analyst(roost):
    return Analyst.named("default")


def sandboxes():
    """With the processes inside them, which a killed `bwrap` would leave to another parent."""
    found = [each for each in psutil.Process().children() if each.name() == "bwrap"]
    return [*found, *(child for each in found for child in each.children(recursive=True))]


async def test_a_csv_becomes_a_chart_and_a_download(roost, analyst):
    await analyst.keep("uploads/sales é.csv", b"1,5\n2,7\n")
    code = """
import numpy, matplotlib.pyplot as plt
rows = numpy.loadtxt("uploads/sales é.csv", delimiter=",")
plt.plot(*rows.T); plt.show()
plt.bar(*rows.T); plt.savefig("bars.png"); plt.show()
plt.scatter(*rows.T)
total = open("total.csv", "w"); total.write(str(rows[:, 1].sum()))
len(rows)
"""
    reply = await reply_with_call(roost, Analyst, "plot", code=code)

    assert result_in(reply).startswith("2\n[Saved: bars.png (")
    parts = {part["filename"]: part["url"] for part in files_in(reply)}
    assert list(parts) == ["bars.png", "plot-1.png", "plot-2.png", "total.csv"]
    picture = base64.b64decode(parts["plot-1.png"].removeprefix("data:image/png;base64,"))
    assert picture.startswith(b"\x89PNG")
    assert picture == (await analyst.kept())["plot-1.png"]
    assert (await roost.http.get(parts["total.csv"])).text == "12.0"


async def test_without_client_files_a_small_file_is_in_the_reply(roost):
    code = "open('a.txt', 'w').write('hi'); open('b.bin', 'wb').write(bytes(100_000))"
    reply = await reply_with_call(roost, Unserved, "run_python", code=code)

    assert [part["url"] for part in files_in(reply)] == ["data:text/plain;base64,aGk="]


async def test_it_works_through_self_ai(roost):
    roost.model.will(Call("run_python", {"code": "open('a.txt', 'w').write('hi')"})).will("Done.")

    assert await Plain.named("a").work() == b"hi"


async def test_changes_are_kept_only_if_the_program_succeeds(run, analyst):
    for name in "abc":
        await analyst.keep(name, name.encode())
    code = "import os, shutil\nos.rename('a', 'd'); shutil.copy('c', 'b'); print('so far')\n"

    failed = await run(code + "1 / 0")
    assert failed.startswith('failed: so far\nTraceback (most recent call last):\n  File "<prog')
    assert "line 3" in failed and "ZeroDivisionError" in failed
    assert await analyst.kept() == {"a": b"a", "b": b"b", "c": b"c"}

    assert await run(code + "exit()") == "so far\n[Saved: b (1 bytes), d (1 bytes)]\n[Deleted: a]"
    assert await analyst.kept() == {"b": b"c", "c": b"c", "d": b"a"}


async def test_a_crash_at_any_commit_leaves_all_of_the_changes_or_none(bubblewrap):
    code, outcomes = "import os; os.rename('a', 'b'); open('c', 'w').close()", set()
    for commits in itertools.count(1):
        async with Sandbox(App([Analyst])) as roost:
            await (analyst := Analyst.named("default")).keep("a", b"1")
            roost.model.will(Call("run_python", {"code": code})).otherwise = lambda _: "Done."
            async with Chat(await roost.connect(Analyst)) as chat:
                roost.crash_after_commits(commits)
                chat.send("Go.")
                await roost.advance(30)
            outcomes.add(names := tuple(await analyst.kept()))
        if names == ("b", "c") and commits > 2:
            break
    assert outcomes == {("a",), ("b", "c")}


async def test_programs_of_one_step_do_not_undo_each_other(roost, analyst):
    calls = [Call("run_python", {"code": f"open('log', 'a').write('{x}')"}) for x in "ab"]
    roost.model.will(*calls).will("Done.")
    async with Chat(await roost.connect(Analyst)) as chat:
        await chat.send("Go.")

    assert await analyst.kept() == {"log": b"ab"}


@pytest.mark.parametrize("code", ["open('a', 'a').write('!')", "import os; os.remove('a')"])
async def test_an_upload_during_a_run_is_not_lost(run, analyst, monkeypatch, code):
    await analyst.keep("a", b"old")
    run_program = Process.run

    async def run_after_upload(process):
        await analyst.keep("a", b"new")
        return await run_program(process)

    monkeypatch.setattr(Process, "run", run_after_upload)

    assert "changed by someone else" in await run(f"open('early', 'w').close()\n{code}")
    assert await analyst.kept() == {"a": b"new"}


async def test_a_file_that_did_not_fit_is_not_replaced(run, analyst):
    await analyst.keep("big", bytes(5 * MIB))

    assert "big did not fit" in await run("open('big', 'a').write('One more line.')")
    assert await analyst.kept() == {"big": bytes(5 * MIB)}


async def test_files_can_be_renamed_at_the_limit(run, analyst):
    await run("for n in range(20): open(str(n), 'w')")

    assert await run("import os; os.rename('0', 'a')") == "[Saved: a (0 bytes)]\n[Deleted: 0]"


async def test_a_machine_runs_only_so_many_at_once(run, monkeypatch, tmp_path):
    monkeypatch.setattr(slots.platformdirs, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(slots, "_WAIT_SECONDS", 1)
    async with AsyncExitStack() as others:  # These locks exclude as other processes' would.
        for user in range(most := tool_module._PER_MACHINE):
            slot = slots.machine_slot("Python", str(user), most, most, seconds=1, busy="")
            await others.enter_async_context(slot)
        assert "busy with other programs" in await run("1")
    assert await run("1") == "1"


async def test_files_that_a_disk_cannot_hold_are_named_and_left_alone(run, analyst):
    files = {"../up": b"1", "a/b": b"2", "a": b"3", "old": bytes(3 * MIB), "new": bytes(3 * MIB)}
    for path, data in files.items():
        await analyst.keep(path, data)

    told = await run("len(open('old').read())")

    assert "3145728" in told and "is not here" in told and "unusable name: " in told
    assert set(told.removesuffix("]").rpartition(": ")[2].split(", ")) == {"new", "../up"}
    assert await analyst.kept() == files


async def test_it_sees_only_its_folder(run, analyst):
    await analyst.keep("open/a", b"1")
    await analyst.keep("open-not/b", b"2")

    told = await run("import os; print(os.listdir()); open('c', 'w').close()", "narrow")

    assert told.startswith("['a']\n")
    assert list(await analyst.kept()) == ["open-not/b", "open/a", "open/c"]


async def test_it_reaches_no_server(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        told = await run(f"import socket; socket.create_connection({server.getsockname()})")

        assert "PermissionError" in told
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_it_sees_no_secret_other_file_or_other_package(run, analyst, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_SECRET", "hush")
    (secret := tmp_path / "secret").write_text("hush")
    code = f"""
import importlib.util, os
print("TEST_SECRET" in os.environ, os.path.exists({str(secret)!r}), os.path.exists({__file__!r}))
print(os.path.exists({pytest.__file__!r}), importlib.util.find_spec("numpy"))
print(os.access("/", os.W_OK), os.access(os.__file__, os.W_OK))
os.symlink({str(secret)!r}, "link")
"""
    assert await run(code) == "False False False\nFalse None\nFalse False"
    assert await analyst.kept() == {}


async def test_an_app_that_lies_among_the_libraries_is_hidden(run, tmp_path, monkeypatch):
    (app := tmp_path / "app").mkdir()
    (app / ".env").write_text("hush")
    monkeypatch.chdir(app)
    shown = "actors.features.python_tool.bubblewrap._LIBRARIES"
    monkeypatch.setattr(shown, ("/lib", "/lib64", "/usr/lib", "/usr/lib64", str(tmp_path)))

    assert await run(f"import os; os.listdir({str(app)!r})") == "[]"


async def test_it_sees_no_other_process(run):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        told = await run(f"import os; print(os.path.exists('/proc')); os.kill({other.pid}, 0)")
        other.communicate(b"\n")

    assert told.startswith("failed: False\n") and "ProcessLookupError" in told


THREADS = """
import threading, time
threading.stack_size(65536)
for _ in range(200):
    threading.Thread(target=time.sleep, args=[60]).start()
time.sleep(60)
"""
MEMORY_FILE = """
import ctypes, os
if ctypes.CDLL(None, use_errno=True).memfd_create(b"more", 0) < 0:
    raise OSError(os.strerror(ctypes.get_errno()))
"""


async def test_it_runs_on_a_python_that_was_built_for_an_old_c_library(run, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)

    assert await run("6 * 7") == "42"


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("bytearray(300 * 2**20)", "MemoryError"),
        ("import resource as r; r.setrlimit(r.RLIMIT_AS, (-1, -1))", "not allowed to raise"),
        (MEMORY_FILE, "not permitted"),
        ("import os; os.fork()", "PermissionError"),
        ("import subprocess, sys; subprocess.run([sys.executable, '-V'])", "PermissionError"),
        (THREADS, "more than 64 threads"),
        ("for n in 'abc': open(f'/tmp/{n}', 'wb').write(bytes(3 * 2**20))", "No space left"),
        ("for n in 'abc': open(n, 'wb').truncate(7 * 2**20)", "may write 8,388,608 bytes"),
        ("for n in range(201): open(str(n), 'w')", "may write 200 files"),
        ("for n in range(21): open(str(n), 'w')", "may have 20 files"),
        ("import time\nfor n in range(11000): open(str(n), 'w')\ntime.sleep(60)", "10,000 files"),
        ("open('a\\nb', 'w')", "control characters"),
        ("while True: print('x' * 100_000)", "printed more than"),
        ("import ctypes; ctypes.string_at(0)", "ended abruptly"),
    ],
)
async def test_a_program_that_passes_a_limit_fails_and_changes_nothing(run, analyst, code, told):
    result = await run(f"open('early', 'w').close()\n{code}")

    assert result.startswith("failed: ") and told in result and len(result) < 21_000
    assert (await analyst.kept(), sandboxes()) == ({}, [])


async def test_time_runs_out(run):
    told = await run("print('begun')\nwhile True: pass", "brief")

    assert told.startswith("failed: begun\nThe program was ended, because it ran for 0.3 seconds.")


async def test_long_output_keeps_its_start_and_end(run):
    told = await run("for n in range(50_000): print(n, 'é')")

    assert told.startswith("0 é\n") and told.endswith("49999 é") and len(told) < 21_000


async def test_stop_ends_it(roost):
    roost.model.will(Call("run_python", {"code": "while True: pass"}))
    async with Chat(await roost.connect(Analyst)) as chat:
        chat.send("Go.")
        await eventually(lambda: any(each.nice() > os.nice(0) for each in sandboxes()))
        running = sandboxes()
        await Analyst.named("default").stop_reply()

        def is_gone(process):
            try:
                return process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        await eventually(lambda: all(map(is_gone, running)))


@pytest.mark.parametrize("script", [None, "echo 'No permissions to create a namespace.' >&2"])
async def test_with_no_sandbox_it_refuses(run, tmp_path, monkeypatch, script):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    told = await run(f"open({str(tmp_path / 'ran')!r}, 'w')")

    assert "apt install bubblewrap" in told
    assert ("No permissions" if script else "not installed") in told
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "told"),
    [({"packages": ["no-such-thing"]}, "uv add"), ({"packages": "numpy"}, "must be a list")],
)
def test_wrong_packages_stop_the_app(options, told):
    with pytest.raises(SetupError, match=told):
        python_tool(**options)
