from typing import Annotated, Any

import typer

from urbanloc.jobs.requests.build import RefreshSources
from urbanloc.platform.cli.common import AsJson, Confirmed, RegionName, confirm, run, workspace
from urbanloc.platform.cli.outcomes import finish_ingest
from urbanloc.platform.cli.output import print_records, printable, tell
from urbanloc.platform.cli.parameters import taking

command = typer.Typer(no_args_is_help=True)


@command.command("list")
def list_sources(region: RegionName, as_json: AsJson = False) -> None:
    """List what a region was read from."""
    from urbanloc.jobs import sources

    with workspace() as opened:
        records = sources.list_sources(opened._session, region)
    print_records(records, as_json, f"{region} has no sources yet.", json_only=("options",))


@command.command("refresh")
@taking(RefreshSources, "region")
def refresh(as_json: AsJson = False, **options: Any) -> None:
    finish_ingest(run(RefreshSources.parse(**options)), as_json)


@command.command("remove")
def remove_source(
    region: RegionName,
    source: Annotated[int, typer.Argument(help="Its id in `source list`.")],
    yes: Confirmed = False,
) -> None:
    """Delete a source's data from a region. Your own files are not touched."""
    with workspace() as opened:
        locations = {each["id"]: each["location"] for each in opened.region(region).sources()}
        if source in locations:
            confirm(f"Delete from {region} what was read from {printable(locations[source])}?", yes)
        opened.region(region).remove_source(source)
    tell(f"Removed source {source}. Run `urbanloc build {region}` to update the map.")
