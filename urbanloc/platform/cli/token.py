from typing import Annotated, Literal

import typer

from urbanloc.platform.cli.common import AsJson, workspace
from urbanloc.platform.cli.output import print_records, tell

command = typer.Typer()

Name = Annotated[str, typer.Argument(help="The person or program that holds it. Their reviews carry this name.")]


@command.callback(invoke_without_command=True)
def print_own_token(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        from urbanloc.jobs.environment import read_settings
        from urbanloc.platform.http.token import api_token

        print(api_token(read_settings()))


@command.command()
def add(
    name: Name,
    role: Annotated[
        Literal["viewer", "reviewer", "admin"],
        typer.Option(help="A viewer reads, a reviewer also corrects objects, and an admin does everything."),
    ] = "viewer",
) -> None:
    """Make a token, and print it."""
    with workspace() as opened:
        print(opened.tokens.add(name, role))
    tell(f"Give this token to {name} now. It cannot be shown again.")
    if role != "admin":
        tell("Its holder sees faces and plates blurred. Builds now search for them, at about half a second a photo.")


@command.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the named tokens, with their roles."""
    with workspace() as opened:
        print_records([token._asdict() for token in opened.tokens.list()], as_json, "There are no named tokens.")


@command.command()
def revoke(name: Name) -> None:
    """Revoke a token at once, on every server."""
    with workspace() as opened:
        opened.tokens.revoke(name)
    tell(f"Revoked the token of {name}.")
