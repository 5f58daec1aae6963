from typing import Any

from urbanloc.jobs.answers import to_json
from urbanloc.jobs.requests.export import Render
from urbanloc.platform.cli.common import AsJson, run
from urbanloc.platform.cli.output import printable
from urbanloc.platform.cli.parameters import taking


@taking(Render, "region")
def command(as_json: AsJson = False, **options: Any) -> None:
    files = run(request := Render.parse(**options))
    summary = f"{len(files)} views in {request.output}: {', '.join(files.columns[1:])}"
    print(to_json(files.to_dict("records")) if as_json else printable(summary))
