from typing import Any

import typer

from urbanloc.jobs.requests.ingest import INGESTS, Ingest
from urbanloc.platform.cli.common import AsJson, Detach, run
from urbanloc.platform.cli.outcomes import finish_ingest
from urbanloc.platform.cli.parameters import taking

command = typer.Typer(no_args_is_help=True)


def _add(request: type[Ingest]) -> None:
    @command.command(request.kind)
    @taking(request, "region", "paths")
    def ingest(detach: Detach = False, as_json: AsJson = False, **options: Any) -> None:
        finish_ingest(run(request.parse(**options), detach, as_json), as_json)


for _request in INGESTS.values():
    _add(_request)
