from typing import Any

from urbanloc.jobs.requests.export import Export
from urbanloc.platform.cli.common import run
from urbanloc.platform.cli.output import tell
from urbanloc.platform.cli.parameters import taking


@taking(Export, "region", "layer", "path")
def command(**options: Any) -> None:
    count = run(request := Export.parse(**options))
    tell(f"Wrote {request.path}" + ("" if count else ", which has no rows"))
