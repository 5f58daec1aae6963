"""The `urbanloc` command. Only the module of the command that is given is imported, which keeps each start quick."""

import errno
import io
import sys
from collections.abc import Container
from importlib import import_module

import typer

from urbanloc.errors import UrbanlocError
from urbanloc.platform.cli.output import show_logs, tell

COMMANDS = {
    "Make a map": {
        "demo": "Generate a town, map it from its files, and score the map against the truth.",
        "ingest": "Read data into a region. A refresh will read the same place again.",
        "build": "Bring a region's map up to date. Run it again to resume, or to retry what failed.",
        "refresh": "Read a region's sources again, and build what is stale.",
        "rollback": "Return a region to its map and inputs before its last refresh.",
        "region": "Create, inspect, configure and remove regions.",
        "source": "List, read again and remove a region's sources.",
        "photo": "Delete a photo for good.",
    },
    "Use it": {
        "sql": "Query the map, read-only.",
        "export": "Write a layer, or the answer to a query, to a file.",
        "report": "Write the inventory to hand over: a GeoPackage, a workbook, photos and a summary page.",
        "localize": "Find where photos were taken: each gets a pose with its uncertainty, or is refused with a reason.",
        "render": "Render what cameras see of the region: colour, depth, building ids and silhouettes.",
        "review": "Correct objects by hand. Reviews outlive every build.",
    },
    "Run it": {
        "serve": "Serve the web map and the HTTP API, and run jobs and schedules.",
        "token": "Print the admin's token of the HTTP API, or add, list and revoke named tokens.",
        "jobs": "List, follow, cancel, retry and run submitted jobs.",
        "schedule": "Refresh regions automatically, on a schedule.",
        "db": "Keep the database up, and print a read-only URL for psql and QGIS; or back it up.",
        "cluster": "Run this machine as a node of a Ray cluster.",
        "fetch": "Download the programs and models now, and not at their first use.",
    },
}
"""By the panel of `--help`. Each is the `command` of the module of its name: a function, or a group of them."""


def program(loaded: Container[str] | None = None) -> typer.Typer:
    """Commands that are not to be `loaded` are only listed."""
    app = typer.Typer(
        help="A city's street photos and geodata as a living 3D map in PostGIS.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, commands in COMMANDS.items():
        for name, text in commands.items():
            command = import_module(f"{__name__}.{name}").command if loaded is None or name in loaded else lambda: None
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name, help=text, rich_help_panel=panel)
            else:
                app.command(name, help=text, rich_help_panel=panel)(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    show_logs()
    try:
        program([word for word in sys.argv[1:] if word != "--"][:1])(prog_name="urbanloc")
    except Exception as error:
        if not isinstance(error, UrbanlocError) and not _is_full_disk(error) and not _is_lost_connection(error):
            raise
        tell(f"Error: {error}", "red")
        sys.exit(1)


def _is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _is_lost_connection(error: Exception) -> bool:
    import psycopg

    return isinstance(error, psycopg.OperationalError)
