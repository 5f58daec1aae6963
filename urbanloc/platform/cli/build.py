from typing import Annotated, Any

import typer

from urbanloc.errors import InputError
from urbanloc.jobs.requests.build import Build, Plan
from urbanloc.platform.cli.common import AsJson, Detach, run
from urbanloc.platform.cli.outcomes import finish_build, print_plan
from urbanloc.platform.cli.parameters import taking

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what is stale and why, and change nothing.")]


@taking(Build, "region")
def command(dry_run: DryRun = False, detach: Detach = False, as_json: AsJson = False, **options: Any) -> None:
    request = Build.parse(**options)
    if not dry_run:
        finish_build(run(request, detach, as_json), as_json)
    elif detach:
        raise InputError("A dry run is not a job. Leave out --detach or --dry-run.")
    else:
        print_plan(run(Plan(**request.values_of(Plan))), as_json)
