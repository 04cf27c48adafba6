"""The `roost` command. Commands import slow modules inside their bodies, so that help is quick."""

import typer

from actors.cli.arguments import ALLOW_NEGATIVE_NUMBERS
from actors.cli.commands.agent_files import agent_files
from actors.cli.commands.agents import agents
from actors.cli.commands.backup import backup, restore
from actors.cli.commands.call import call
from actors.cli.commands.chat import chat
from actors.cli.commands.deploy import deploy, doctor, rollback
from actors.cli.commands.gateway import gateway, models
from actors.cli.commands.mcp import docs, mcp
from actors.cli.commands.new import new
from actors.cli.commands.node import node
from actors.cli.commands.secrets import audit, secrets, token
from actors.cli.commands.serve import dev, pull, serve
from actors.cli.commands.tail import tail
from actors.cli.commands.types import types
from actors.cli.commands.users import users
from actors.cli.commands.workflows import workflows
from actors.cli.output import note
from actors.errors import RoostError

app = typer.Typer(
    help="Stateful AI agents in Python, on your own machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(new)
app.command()(dev)
app.command()(serve)
app.command()(deploy)
app.command()(rollback)
app.command()(doctor)
app.add_typer(node, name="node")
app.command()(pull)
app.command()(chat)
app.command(context_settings=ALLOW_NEGATIVE_NUMBERS)(call)
app.command()(tail)
app.command()(types)
agents.add_typer(agent_files)
app.add_typer(agents, name="agents")
app.add_typer(users, name="users")
app.command()(mcp)
app.command()(docs)
app.command()(models)
app.add_typer(gateway, name="gateway")
app.add_typer(secrets, name="secrets")
app.command()(token)
app.command()(audit)
app.command()(backup)
app.command()(restore)
app.add_typer(workflows, name="workflows")


def main() -> None:
    try:
        app(prog_name="roost")
    except RoostError as error:
        note(f"error: {error}")
        raise SystemExit(1) from None
