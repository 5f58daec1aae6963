from pathlib import Path
from typing import Annotated, Literal

import typer

from urbanloc.errors import InputError
from urbanloc.platform.cli.app import AsJson, RegionName, app, workspace
from urbanloc.platform.cli.detach import Detach, unless_detached
from urbanloc.platform.cli.reports import finish_localize

Output = Annotated[Path | None, typer.Option(help="A .csv or .geojson file, or ODM's geo.txt.")]
OutputFormat = Annotated[
    Literal["csv", "geojson", "odm", "pix4d", "pix4dmatic"] | None,
    typer.Option(metavar="FORMAT", help="csv, geojson, odm, pix4d or pix4dmatic. By default, by the extension."),
]
OutputCrs = Annotated[str | None, typer.Option(help="The file's CRS; longitude and latitude by default.")]


@app.command()
def localize(
    region: RegionName,
    paths: Annotated[list[str], typer.Argument(help="Photos, or folders of them, on a disk or on S3.")],
    method: Annotated[str, typer.Option(help="street, ortho, lod, or auto for those the region has.")] = "auto",
    masks: Annotated[bool, typer.Option("--masks", help="The images are masks of buildings.")] = False,
    ignore_gps: Annotated[bool, typer.Option("--ignore-gps", help="Do not use the photos' own positions.")] = False,
    near: Annotated[str | None, typer.Option(metavar="LON,LAT[,ALT]", help="About where they were taken.")] = None,
    within: Annotated[float, typer.Option(metavar="METRES", help="How far from --near they may be.")] = 200,
    output: Output = None,
    format: OutputFormat = None,
    crs: OutputCrs = None,
    overlays: Annotated[Path | None, typer.Option(help="A folder for pictures of the map over each photo.")] = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Find where photos were taken: each gets a pose with its uncertainty, or is refused with a reason."""
    try:
        place = None if near is None else [float(part) for part in near.split(",")]
    except ValueError:
        raise InputError(f"--near takes LON,LAT or LON,LAT,ALT, not {near!r}.") from None
    with workspace() as opened:
        results = unless_detached(opened, detach, as_json, opened.region(region).localize)(
            *paths,
            method=method,
            masks=masks,
            ignore_gps=ignore_gps,
            near=place,
            within=within,
            output=output,
            format=format,
            crs=crs,
            overlays=overlays,
        )
    finish_localize(results, as_json, output)
