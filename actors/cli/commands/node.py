"""`roost node`: what runs on a cluster's machines. `ray up` and `roost deploy` call it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from actors.cli.arguments import MetricsOnly, TokenHours
from actors.errors import InvalidInput

node = typer.Typer(help="Run this machine as a node of a cluster.", no_args_is_help=True)


@node.command()
def start(
    head: Annotated[bool, typer.Option("--head", help="Begin a cluster, or return to it.")] = False,
    join: Annotated[str | None, typer.Option(help="The address of the cluster's head.")] = None,
    address: Annotated[
        str | None, typer.Option(help="This machine's address on the cluster's network.")
    ] = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay in the foreground, as in a container.")
    ] = False,
) -> None:
    """Start a node, in place of any that runs here."""
    from actors.provision.cluster import daemon
    from actors.runtime.node_environment import node_folder
    from actors.settings.env_file import load_env_file

    if head == bool(join):
        raise InvalidInput("Give either --head, or --join with the head's address.")
    if foreground:
        load_env_file(node_folder())
        daemon.run(join, address)
    else:
        role = [f"--join={join}"] if join else ["--head"]
        daemon.start(["node", "start", "--foreground", *role, f"--address={address or ''}"])
        print("The node is running.")


@node.command()
def stop() -> None:
    """Stop this machine's node."""
    from actors.provision.cluster import daemon

    daemon.stop()


@node.command()
def promote(
    address: Annotated[
        str | None, typer.Option(help="This machine's address on the cluster's network.")
    ] = None,
) -> None:
    """Go on with this machine's copy of Redis alone, when the others are lost for good."""
    from actors.provision.cluster import daemon

    start(head=True, address=daemon.promote(address))


@node.command()
def token(
    hours: TokenHours = 12,
    name: Annotated[str | None, typer.Option(help="The name for the audit log.")] = None,
    metrics: MetricsOnly = False,
) -> None:
    """On a node, print an admin's token."""
    from actors.cli.commands.secrets import token as print_token

    _use_head_environment()
    print_token(Path(), None, hours, name, metrics)


@node.command(hidden=True)
def deploy(entry: str, file: Path | None = None) -> None:
    bundle = file.read_bytes() if file else sys.stdin.buffer.read()
    if file:
        file.unlink()
    _reach_head()
    from actors.provision.cluster import head

    head.run(head.deploy(bundle, entry))


@node.command(hidden=True)
def rollback() -> None:
    _reach_head()
    from actors.provision.cluster import head

    head.run(head.rollback())


@node.command(hidden=True)
def recover() -> None:
    _use_head_environment()
    from actors.provision.cluster import head

    head.run(head.recover())


@node.command(hidden=True)
def doctor() -> None:
    from actors.observability.checks import print_checks
    from actors.provision.cluster.redundancy import check_outage
    from actors.runtime.node_environment import node_folder

    print_checks(check_outage(node_folder()))
    _reach_head()
    from actors.provision.cluster import doctor, head

    head.run(doctor.report(), exclusive=False)


def _reach_head() -> None:
    from actors.provision.cluster.daemon import wait_until_joined

    wait_until_joined()
    _use_head_environment()


def _use_head_environment() -> None:
    """Call this before anything imports Ray, which reads its variables on import."""
    from actors.provision.cluster.daemon import adopt_head_variables

    adopt_head_variables()
