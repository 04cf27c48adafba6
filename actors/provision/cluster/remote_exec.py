"""Reaches the head of the cluster that a `cluster.yaml` describes, as `ray exec` does.

On SSH machines the file's head may have been lost. Any machine that runs a node will then do.
"""

import contextlib
import logging
import os
import secrets
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import yaml
from ray.autoscaler import sdk

from actors.errors import SetupError
from actors.runtime import ray_private

_BEGIN, _END = "roost-output-begins", "roost-output-ends"
_JOINED = "roost-node-has-joined"
_RUNS_A_NODE = (
    'cd "${ROOST_NODE_FOLDER:-$HOME/.roost-node}" && ! flock -n lock true && '
    f"if [ -e ready ]; then echo {_JOINED}; fi"
)
_CONNECT_SECONDS = 5


def run_on_head(config: Path, command: list[str], bundle: bytes) -> int:
    """Run the command on the head, print its output, and return its exit status.

    If there is a bundle, it is copied to the head first, and the command gets it as `--file`.
    """
    logging.getLogger("ray").setLevel(logging.WARNING)
    # It warns of empty fields that Ray itself adds to the file of an external provider.
    logging.getLogger("ray.autoscaler._private.util").setLevel(logging.ERROR)
    try:
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            machine = _ssh_machine(config)
            if bundle:
                command = [*command, f"--file={_copy(config, machine, bundle)}"]
            # Ray drops the output of a command that fails, so the script prints the status instead.
            # The markers separate the command's output from whatever the login shell prints.
            script = f"echo {_BEGIN}; {shlex.join(command)} 2>&1 </dev/null; echo {_END} $?"
            if machine:
                raw = machine.run(script, with_output=True)
            else:
                raw = sdk.run_on_cluster(
                    str(config), cmd=script, with_output=True, no_config_cache=True
                )
        text = raw.decode(errors="replace") if isinstance(raw, bytes) else raw or ""
        output, _, status = text.partition(_BEGIN)[2].rpartition(_END)
        code = int(status.split()[0])
    except Exception as error:  # Ray's errors, and those of each cloud, have no common base.
        raise SetupError(
            f"Cannot reach the head of {config}: {str(error).rstrip('.')}. Has `ray up` been run?"
        ) from None
    print(output.replace("\r\n", "\n").strip())
    return code


def _ssh_machine(file: Path) -> Any:
    """Ray's command runner for one of the file's SSH machines, or None in a cloud.

    A node that has joined the cluster is best. One that has not can wait for that, or say why.
    """
    config = yaml.safe_load(file.read_text())
    given = config["provider"]
    if given["type"] != "local" or "head_ip" not in given:
        return None
    provider = ray_private.node_provider(config)
    hosts, waiting = [given["head_ip"], *given["worker_ips"]], []
    for host in hosts:
        machine = provider.get_command_runner(
            "", host, config["auth"], config["cluster_name"], subprocess, False
        )
        with contextlib.suppress(Exception):
            answer = machine.run(f"({_RUNS_A_NODE}) 2>&1", _CONNECT_SECONDS, with_output=True)
            if _JOINED.encode() in answer:
                return machine
            waiting.append(machine)
    if not waiting:
        raise SetupError(f"none of {', '.join(hosts)} answers to SSH and runs a node")
    return waiting[0]


def _copy(config: Path, machine: Any, bundle: bytes) -> str:
    target = f"roost-{secrets.token_hex(8)}.zip"
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(bundle)
        if machine:
            machine.run_rsync_up(file.name, target)
        else:
            sdk.rsync(
                str(config), source=file.name, target=target, down=False, no_config_cache=True
            )
    return target
