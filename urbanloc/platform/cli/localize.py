from typing import Any

from urbanloc.jobs.requests.localize import Localize
from urbanloc.platform.cli.common import AsJson, Detach, run
from urbanloc.platform.cli.outcomes import finish_localize
from urbanloc.platform.cli.parameters import taking


@taking(Localize, "region", "paths")
def command(detach: Detach = False, as_json: AsJson = False, **options: Any) -> None:
    request = Localize.parse(**options)
    finish_localize(run(request, detach, as_json), as_json, request.output)
