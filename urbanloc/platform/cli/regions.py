from pathlib import Path
from typing import Annotated

import typer

from urbanloc.errors import InputError
from urbanloc.jobs.answers import to_json
from urbanloc.platform.cli.app import AsJson, RegionName, app, parse_bbox, workspace
from urbanloc.platform.cli.output import print_records, print_table, printable, tell
from urbanloc.platform.cli.reports import finish_ingest

regions = typer.Typer(help="Create, inspect, configure and remove regions.", no_args_is_help=True)
sources = typer.Typer(help="List, read again and remove a region's sources.", no_args_is_help=True)
app.add_typer(regions, name="region")
app.add_typer(sources, name="source")

Confirmed = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


@regions.command()
def add(
    region: RegionName,
    bbox: Annotated[str | None, typer.Option(metavar="W,S,E,N", help="Limit it to this box, in degrees.")] = None,
    area: Annotated[Path | None, typer.Option(help="Limit it to the polygons in this file.")] = None,
    crs: Annotated[str | None, typer.Option(help="A projected CRS in metres. By default, the UTM zone.")] = None,
    heights: Annotated[str | None, typer.Option(help="Its height reference: ellipsoid, or a vertical CRS.")] = None,
) -> None:
    """Create a region. Without an area it grows with its data, as does one that `ingest` creates."""
    corners = parse_bbox(bbox)
    with workspace() as opened:
        created = opened.add_region(region, bbox=corners, area=area, crs=crs, heights=heights).describe()
    tell(f"Created the region {region}" + (f" in {created['crs']}." if created["crs"] else "."))


@regions.command("list")
def list_regions(as_json: AsJson = False) -> None:
    """List the regions."""
    with workspace() as opened:
        records = [region.describe() for region in opened.regions()]
    print_records(records, as_json, "There are no regions yet.", json_only=("bbox",))


@regions.command()
def show(region: RegionName, as_json: AsJson = False) -> None:
    """Show a region's extent, contents and settings."""
    with workspace() as opened:
        facts, settings = opened.region(region).describe(), opened.region(region).settings
    if as_json:
        print(to_json(facts | {"settings": settings.model_dump()}))
        return
    name = facts.pop("name")
    print_table(
        ("region", name), ((fact, str(value) if isinstance(value, int) else value) for fact, value in facts.items())
    )
    print("\nSettings, which `region set` changes:")
    for name, value in settings:
        print(
            printable(
                f"  {name}={'' if value is None else value}\n      {type(settings).model_fields[name].description}"
            )
        )


@regions.command("set")
def set_settings(
    region: RegionName,
    settings: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="An empty value is the default.")],
) -> None:
    """Change a region's settings, which `region show` lists."""
    if bare := [setting for setting in settings if "=" not in setting]:
        raise InputError(f"Write each setting as NAME=VALUE, not {bare[0]!r}.")
    pairs = (setting.split("=", 1) for setting in settings)
    with workspace() as opened:
        opened.region(region).configure(**{name.strip().replace("-", "_"): value or None for name, value in pairs})
    tell(f"Changed. `urbanloc build {region}` makes again what that bears on.")


@regions.command()
def remove(region: RegionName, yes: Confirmed = False) -> None:
    """Delete a region, with its map, object ids and reviews. Your own files are not touched."""
    with workspace() as opened:
        facts = opened.region(region).describe()
        _confirm(f"Delete {region}, with {facts['images']} images and {facts['objects']} objects?", yes)
        opened.region(region).remove()
    tell(f"Removed the region {region}.")


@sources.command("list")
def list_sources(region: RegionName, as_json: AsJson = False) -> None:
    """List what a region was read from."""
    with workspace() as opened:
        records = opened.region(region).sources()
    print_records(records, as_json, f"{region} has no sources yet.", json_only=("options",))


@sources.command()
def refresh(region: RegionName, as_json: AsJson = False) -> None:
    """Read every source again, for what is new."""
    with workspace() as opened:
        report = opened.region(region).refresh()
    finish_ingest(report, as_json)


@sources.command("remove")
def remove_source(
    region: RegionName,
    source: Annotated[int, typer.Argument(help="Its id in `source list`.")],
    yes: Confirmed = False,
) -> None:
    """Delete a source's data from a region. Your own files are not touched."""
    with workspace() as opened:
        locations = {each["id"]: each["location"] for each in opened.region(region).sources()}
        if source in locations:
            _confirm(f"Delete from {region} what was read from {printable(locations[source])}?", yes)
        opened.region(region).remove_source(source)
    tell(f"Removed source {source}. `urbanloc build {region}` takes what came of it off the map.")


def _confirm(question: str, yes: bool) -> None:
    try:
        if not yes:
            typer.confirm(question, abort=True, err=True)
    except typer.Abort:
        raise InputError("Nothing was deleted. In a script, add --yes.") from None
