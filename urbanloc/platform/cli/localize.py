from pathlib import Path
from typing import Annotated, Literal

import typer

from urbanloc.errors import InputError
from urbanloc.platform.cli.app import PARTIAL_SUCCESS, AsJson, RegionName, app, workspace
from urbanloc.platform.cli.output import print_records, tell, tell_some


@app.command()
def localize(
    region: RegionName,
    paths: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.")],
    method: Annotated[str, typer.Option(help="ortho, lod, or auto for whichever the region has.")] = "auto",
    masks: Annotated[bool, typer.Option("--masks", help="The images are masks of buildings.")] = False,
    ignore_gps: Annotated[bool, typer.Option("--ignore-gps", help="Do not use the photos' own positions.")] = False,
    near: Annotated[str | None, typer.Option(metavar="LON,LAT[,ALT]", help="About where they were taken.")] = None,
    within: Annotated[float, typer.Option(metavar="METRES", help="How far from --near they may be.")] = 200,
    output: Annotated[Path | None, typer.Option(help="A .csv or .geojson file, or ODM's geo.txt.")] = None,
    format: Annotated[
        Literal["csv", "geojson", "odm", "pix4d"] | None, typer.Option(help="By default, by the file's extension.")
    ] = None,
    crs: Annotated[str | None, typer.Option(help="The file's CRS; longitude and latitude by default.")] = None,
    overlays: Annotated[Path | None, typer.Option(help="A folder for pictures of the map over each photo.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find where photos were taken: each gets a pose with its uncertainty, or is refused with a reason."""
    try:
        place = None if near is None else [float(part) for part in near.split(",")]
    except ValueError:
        raise InputError(f"--near takes LON,LAT or LON,LAT,ALT, not {near!r}.") from None
    with workspace() as opened:
        results = opened.region(region).localize(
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
    table, refused = results.drop(columns="geom"), results[results.status == "refused"]
    if as_json or output is None:
        print_records(table.astype(object).where(table.notna(), None).to_dict("records"), as_json, "")
    else:
        tell_some("Refused ", [f"{row.name}: {row.reason}" for row in refused.itertuples()], "yellow")
    tell(f"{len(results) - len(refused)} localized, {len(refused)} refused")
    if results.method.isna().any():  # A photo that could not be read or tried, as against one that was refused.
        raise typer.Exit(PARTIAL_SUCCESS)
