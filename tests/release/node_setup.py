"""Runs what the deploy files would run on a new machine, in a minimal Debian.

    python -m tests.release.node_setup [CASE...] [--keep FOLDER]

A case is FILE:NODE_TYPE, or `Dockerfile`. Run it before a release. It needs root, the network,
debootstrap, buildah and about 25 GB of disk. Each node is set up with the network, and then started
without it, as the head of a cluster of one that serves an app.
"""

import argparse
import os
import shlex
import shutil
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import yaml
from ray.autoscaler._private.autoscaler import StandardAutoscaler
from ray.autoscaler._private.command_runner import _with_interactive
from ray.autoscaler._private.util import prepare_config, with_head_node_ip
from ray.autoscaler.tags import TAG_RAY_USER_NODE_TYPE
from uv import find_uv_bin

from tests.provision.cluster.kit import APP
from tests.provision.cluster.machines import UNSHARE
from tests.release import bare_root
from tests.release.bare_root import Login, run
from tests.support.paths import REPO

FILES = ("cluster.yaml", "deploy/cluster-ssh.yaml")
BASE_IMAGE = "docker.io/library/python:3.12-slim"
# A node downloads Redis when it first starts, and here it will have no network by then.
GET_REDIS = "python -c 'from actors.provision.local.redis_program import *; find_redis()'"
IMPORTS = "python -c 'import apsw, obstore, sqlite_vec, uvloop, xllamacpp'"
IMPORTS_OF_EXTRAS = {
    "vllm": "python -c 'import ray.serve.llm; from vllm import AsyncEngineArgs'",
    "transcribe": "python -c 'import av; from transformers import WhisperForConditionalGeneration'",
    "image": "python -c 'from diffusers import AutoPipelineForText2Image'",
}
CALL = """
import asyncio
from actors.client import connect
async def main():
    async with connect("http://127.0.0.1:8787", "counter", "a") as client:
        assert await client.call("increment") == 1
asyncio.run(main())
"""
SERVE = f"""
    export RAY_AUTH_TOKEN=token ROOST_STORAGE__URL=/tmp/objects
    roost node start --head --address 10.78.0.1
    roost deploy ~/app --via env
    python -c {shlex.quote(CALL)}
"""
# What the container runs that KubeRay puts before each worker.
WAIT_FOR_HEAD = "bash -lc 'ray health-check --address 10.78.0.1:6379'"


def setup_commands(config, node_type):
    """What Ray picks for a node of this type. The type `head` is the head, in any file."""
    if node_type == "head":
        return config["head_setup_commands"]
    autoscaler = SimpleNamespace(
        provider=SimpleNamespace(node_tags=lambda node: {TAG_RAY_USER_NODE_TYPE: node}),
        config=config,
        available_node_types=config["available_node_types"],
    )
    return StandardAutoscaler._get_node_type_specific_fields(
        autoscaler, node_type, "worker_setup_commands"
    )


def read(name):
    return prepare_config(yaml.safe_load((REPO / name).read_text()))


def as_ray_runs(command):
    return " ".join(_with_interactive(command))


def set_up_node(root, work, name, node_type):
    login, commands = Login(root), setup_commands(read(name), node_type)
    # Ray never deletes a file that it has copied, so a node that is upgraded has the old wheel too.
    with zipfile.ZipFile(old := work / "roost_agents-0.1.0-py3-none-any.whl", "w"):
        pass
    os.utime(old, (0, 0))
    login.put(old, "~/.roost-wheel/")
    login.put(f"{work}/wheel/", "~/.roost-wheel")
    login.put(f"{APP}/", "~/app")
    if name != "cluster.yaml":
        login.run("what the manual asks of a machine", "sudo apt-get install -y libgomp1")
    for command in commands:
        (with_head,) = with_head_node_ip([command], "10.78.0.1")
        login.run(command, as_ray_runs(with_head))
    login.run("get Redis", as_ray_runs(GET_REDIS))
    extras = [line for extra, line in IMPORTS_OF_EXTRAS.items() if extra in commands[-1]]
    for check in (IMPORTS, *extras, *["python -c 'import boto3'"] * (name == "cluster.yaml")):
        login.run(check, as_ray_runs(check), offline=True)
    login.run("start, deploy and call", as_ray_runs(f"set -e; {SERVE}"), offline=True)


def build_image(root, work):
    """The base image is made from the root, since it would come from the open internet."""
    buildah = ["buildah", f"--root={work}/images", f"--runroot={work}/run", "--storage-driver=vfs"]

    def do(*arguments):
        return run(f"buildah {arguments[0]}", [*buildah, *arguments], cwd=REPO).strip()

    bare_root.reset(root)
    base = do("from", "scratch")
    copy = ["rsync", "-a", "--exclude=/var/cache/uv", f"{root}/", do("mount", base)]
    run("copy the root", copy)
    variables = bare_root.TRUST | {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    do("config", *(f"--env={name}={value}" for name, value in variables.items()), base)
    do("commit", "--rm", base, BASE_IMAGE)
    files = ["--file=deploy/Dockerfile", "--ignorefile=deploy/Dockerfile.dockerignore"]
    do("build", "--isolation=chroot", "--pull-never", *files, "--tag=roost", ".")

    container = do("from", "--pull-never", "roost")
    do("copy", "--chown=1000", container, str(APP), "/home/roost/app")
    inside = [*buildah, "run", "--isolation=chroot", container, "--", "tini", "-s", "--", "bash"]
    run("get Redis", [*inside, "-ec", GET_REDIS])
    network = 'ip link set lo up; ip address add 10.78.0.1/32 dev lo; "$@"; exit'
    offline = [*UNSHARE, "bash", "-ec", network, "-", *inside, "-ec"]
    script = f"{IMPORTS}; if {WAIT_FOR_HEAD}; then exit 1; fi; {SERVE} {WAIT_FOR_HEAD}"
    run("start, deploy and call", [*offline, script])
    shutil.rmtree(work / "images")


def main():
    cases = [
        f"{name}:{node_type}"
        for name in FILES
        for node_type in dict.fromkeys(["head", *read(name)["available_node_types"]])
    ] + ["Dockerfile"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Some of {', '.join(cases)}.")
    parser.add_argument("--keep", type=Path, help="Work here, and keep the root and uv's cache.")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"There is no case {', '.join(unknown)}.")
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.keep or Path(scratch)).resolve()
        bare_root.make(root := work / "root")
        run("uv build", [find_uv_bin(), "build", "--wheel", "--clear", "-o", work / "wheel", REPO])
        for case in options.cases or cases:
            print(case, flush=True)
            if case == "Dockerfile":
                build_image(root, work)
            else:
                set_up_node(root, work, *case.split(":"))
    print("All passed.")


if __name__ == "__main__":
    main()
