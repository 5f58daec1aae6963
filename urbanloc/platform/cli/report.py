from dataclasses import asdict
from typing import Any

import typer

from urbanloc.jobs.answers import to_json
from urbanloc.jobs.requests.export import WriteReport
from urbanloc.platform.cli.common import PARTIAL_SUCCESS, AsJson, run
from urbanloc.platform.cli.output import tell, tell_some
from urbanloc.platform.cli.parameters import taking


@taking(WriteReport, "region", "folder")
def command(as_json: AsJson = False, **options: Any) -> None:
    report = run(request := WriteReport.parse(**options))
    if as_json:
        print(to_json(asdict(report)))
    tell(f"Wrote {report.rows['objects']} objects and {report.photos} photos. Open {request.folder / 'report.html'}")
    tell_some("", report.problems, "red")
    if report.problems:
        raise typer.Exit(PARTIAL_SUCCESS)
