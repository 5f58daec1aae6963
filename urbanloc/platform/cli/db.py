from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from urbanloc.jobs.answers import to_json
from urbanloc.platform.cli.common import PARTIAL_SUCCESS, AsJson, workspace
from urbanloc.platform.cli.output import tell, tell_some

if TYPE_CHECKING:
    from urbanloc.storage.backup import BackupReport

command = typer.Typer()

Place = Annotated[str, typer.Argument(metavar="PLACE", help="A folder, or an s3:// prefix.")]
Port = Annotated[int | None, typer.Option(min=0, max=65535, help="Also listen on this port of 127.0.0.1; 0 picks one.")]
ReuseStore = Annotated[
    bool,
    typer.Option("--reuse-store", help="Allow a store that already holds the blobs. No other database may use it."),
]


@command.callback(invoke_without_command=True)
def keep_up(context: typer.Context, port: Port = None) -> None:
    from urbanloc.platform.cli.relay import offer

    def announce(url: str) -> None:
        print(url, flush=True)
        tell("The database is up. Press Ctrl-C when you are done.")

    if context.invoked_subcommand is None:
        with workspace() as opened, suppress(KeyboardInterrupt):
            offer(opened.read_only_url(), port, announce)


@command.command()
def backup(place: Place, as_json: AsJson = False) -> None:
    """Add a backup of the database and its blobs to PLACE. Builds may run meanwhile."""
    with workspace() as opened:
        report = opened.backup(place)
    _finish(report, "Backed up to", as_json)


@command.command()
def restore(place: Place, reuse_store: ReuseStore = False, as_json: AsJson = False) -> None:
    """Fill an empty workspace from the newest backup in PLACE, or from the one that PLACE names."""
    with workspace() as opened:
        report = opened.restore(place, reuse_store=reuse_store)
    _finish(report, "Restored from", as_json)


def _finish(report: "BackupReport", done: str, as_json: bool) -> None:
    tell_some("Skipped: ", report.problems, "red")
    if as_json:
        print(to_json(vars(report) | {"complete": report.complete}))
    else:
        regions = ", ".join(report.regions) or "no region"
        print(f"{done} {report.location}: {regions}, with {report.blobs} blobs ({report.copied} copied)")
        if report.in_place:
            print(
                f"{report.in_place} photos are used in place. Their pixels are in your bucket, and not in the backup."
            )
    if not report.complete:
        raise typer.Exit(PARTIAL_SUCCESS)
