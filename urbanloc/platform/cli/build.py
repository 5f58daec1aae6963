from typing import Annotated

import typer

from urbanloc.platform.cli.app import AsJson, RegionName, app, workspace
from urbanloc.platform.cli.reports import finish_build, print_plan


@app.command()
def build(
    region: RegionName,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PRODUCT", help="Make only this: poses, objects, ortho or lod.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what is stale and why, and change nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Bring a region's map up to date. Run it again to resume, or to retry what failed."""
    with workspace() as opened:
        report = opened.region(region).plan(only or ()) if dry_run else opened.region(region).build(only or ())
    (print_plan if dry_run else finish_build)(report, as_json)
