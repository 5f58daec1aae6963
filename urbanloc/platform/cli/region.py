from typing import Annotated, Any

import typer

from urbanloc.errors import InputError
from urbanloc.jobs.answers import to_json
from urbanloc.jobs.requests.regions import AddRegion
from urbanloc.platform.cli.common import AsJson, Confirmed, RegionName, confirm, workspace
from urbanloc.platform.cli.output import print_records, print_table, printable, tell
from urbanloc.platform.cli.parameters import taking

command = typer.Typer(no_args_is_help=True)


@command.command("add")
@taking(AddRegion, "region")
def add(**options: Any) -> None:
    region = options.pop("region")
    with workspace() as opened:
        created = opened.add_region(region, **options).describe()
    tell(f"Created the region {region}" + (f" in {created['crs']}." if created["crs"] else "."))


@command.command("list")
def list_regions(as_json: AsJson = False) -> None:
    """List the regions."""
    from urbanloc.storage.regions import describe_all

    with workspace() as opened:
        records = describe_all(opened._session.stores.db)
    print_records(records, as_json, "There are no regions yet.", json_only=("bbox",))


@command.command()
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
        meaning = type(settings).model_fields[name].description
        print(printable(f"  {name}={'' if value is None else value}\n      {meaning}"))


@command.command("set")
def set_settings(
    region: RegionName,
    settings: Annotated[
        list[str],
        typer.Argument(metavar="NAME=VALUE...", help="The settings to change. An empty value restores the default."),
    ],
) -> None:
    """Change a region's settings, which `region show` lists."""
    if bare := [setting for setting in settings if "=" not in setting]:
        raise InputError(f"Write each setting as NAME=VALUE, not {bare[0]!r}.")
    pairs = (setting.split("=", 1) for setting in settings)
    with workspace() as opened:
        opened.region(region).configure(**{name.strip().replace("-", "_"): value or None for name, value in pairs})
    tell(f"Saved. Run `urbanloc build {region}` to update the map.")


@command.command()
def remove(region: RegionName, yes: Confirmed = False) -> None:
    """Delete a region, with its map, object ids and reviews. Your own files are not touched."""
    with workspace() as opened:
        facts = opened.region(region).describe()
        confirm(f"Delete {region}, with {facts['images']} images and {facts['objects']} objects?", yes)
        opened.region(region).remove()
    tell(f"Removed the region {region}.")
