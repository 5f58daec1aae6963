import signal
import sys
import time
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

import typer

from urbanloc.platform.cli.app import app
from urbanloc.platform.cli.output import tell

_STOPS = (signal.SIGINT, signal.SIGTERM)


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 serves other machines too.")] = "127.0.0.1",
    replicas: Annotated[
        int | None, typer.Option(min=1, help="Photos localized at once. By default, to suit the cluster.")
    ] = None,
    gpus: Annotated[
        float | None, typer.Option(help="Each replica's share of a GPU. By default 0.25, if there are any.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=0, help="Jobs run at once. 0 leaves jobs and schedules to others.")] = 1,
) -> None:
    """Serve the web map and the HTTP API, and run jobs and schedules."""
    from urbanloc.platform.api import Workspace
    from urbanloc.platform.http.token import api_token

    _stop_on_signals()
    with (
        suppress(KeyboardInterrupt, SystemExit),
        Workspace() as opened,
        opened.serve(host, port, replicas=replicas, gpus=gpus, jobs=jobs) as url,
    ):
        _stop_on_signals()  # Starting Ray replaces one handler by its own, which raises SystemExit.
        print(url, flush=True)
        if sys.stderr.isatty():
            tell(f"The map is at {url}/map#token={quote(api_token(opened._session.settings), safe='')}")
        else:
            tell(f"The map is at {url}/map. `urbanloc token` prints its token.")
        while True:
            time.sleep(3600)


@app.command()
def token() -> None:
    """Print the bearer token of the HTTP API."""
    from urbanloc.jobs.environment import read_settings
    from urbanloc.platform.http.token import api_token

    print(api_token(read_settings()))


def _stop_on_signals() -> None:
    for number in _STOPS:
        signal.signal(number, _stop)


def _stop(*_: object) -> None:
    """A second signal would cut short the stopping, which has its own time limits."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
