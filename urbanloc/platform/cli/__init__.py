"""The `urbanloc` command. Each module in this package adds its commands to `app`.

They import the API inside their functions, which keeps `--help` quick.
"""

import io
import pkgutil
import sys
from importlib import import_module

from urbanloc.errors import UrbanlocError
from urbanloc.platform.cli.app import app
from urbanloc.platform.cli.output import show_logs, tell


def add_commands() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


def main() -> None:
    add_commands()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    show_logs()
    try:
        app(prog_name="urbanloc")
    except Exception as error:
        if not isinstance(error, UrbanlocError) and not _is_lost_connection(error):
            raise
        tell(f"Error: {error}", "red")
        sys.exit(1)


def _is_lost_connection(error: Exception) -> bool:
    import psycopg

    return isinstance(error, psycopg.OperationalError)
