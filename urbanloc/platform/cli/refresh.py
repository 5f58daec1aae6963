from typing import Any

from urbanloc.jobs.requests.build import Refresh
from urbanloc.platform.cli.common import AsJson, Detach, run
from urbanloc.platform.cli.outcomes import finish_refresh
from urbanloc.platform.cli.parameters import taking


@taking(Refresh, "region")
def command(detach: Detach = False, as_json: AsJson = False, **options: Any) -> None:
    finish_refresh(run(Refresh.parse(**options), detach, as_json), as_json)
