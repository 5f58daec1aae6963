from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from urbanloc.jobs.answers import to_json
from urbanloc.platform.cli.app import AsJson, RegionName, app, ingest, workspace
from urbanloc.platform.cli.detach import Detach, unless_detached
from urbanloc.platform.cli.georeference import Crs, Geoid, HeightOffset, Heights, HeightUnit
from urbanloc.platform.cli.output import printable
from urbanloc.platform.cli.reports import finish_ingest


def _of_footprints(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Footprints")


@ingest.command()
def buildings(
    region: RegionName,
    paths: Annotated[list[str], typer.Argument(help="Files, folders or zips.")],
    crs: Crs = None,
    axes: Annotated[Literal["xy", "yx"] | None, typer.Option(help="Easting or longitude first, or second.")] = None,
    heights: Heights = None,
    height_unit: HeightUnit = None,
    height_offset: HeightOffset = None,
    geoid: Geoid = None,
    layer: Annotated[str | None, _of_footprints("The layer to read, if a file has several.")] = None,
    where: Annotated[str | None, _of_footprints("An SQL condition that picks the buildings.")] = None,
    id_column: Annotated[str | None, _of_footprints("The column of their ids.")] = None,
    height_column: Annotated[str | None, _of_footprints("The column of their heights above the ground.")] = None,
    base_column: Annotated[str | None, _of_footprints("The column of the ground's altitude.")] = None,
    default_height: Annotated[float | None, _of_footprints("Metres, where nothing else gives a height.")] = None,
    roof_percentile: Annotated[float | None, _of_footprints("Of the DSM inside each; 70 by default.")] = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """City models in CityGML, CityJSON or CityJSONSeq, or footprints in any vector format."""
    with workspace() as opened:
        report = unless_detached(opened, detach, as_json, opened.region(region).ingest_buildings)(
            *paths,
            crs=crs,
            axes=axes,
            heights=heights,
            height_unit=height_unit,
            height_offset=height_offset,
            geoid=geoid,
            layer=layer,
            where=where,
            id_column=id_column,
            height_column=height_column,
            base_column=base_column,
            default_height=default_height,
            roof_percentile=roof_percentile,
        )
    finish_ingest(report, as_json)


@app.command()
def render(
    region: RegionName,
    cameras: Annotated[Path, typer.Option(help="A cameras.csv with poses, lenses, width and height.")],
    output: Annotated[Path, typer.Option(help="The folder to write, with a folder in it for each layer.")],
    layer: Annotated[
        list[str] | None, typer.Option(help="color, depth, ids or silhouette. By default, all that there is data for.")
    ] = None,
    geometry: Annotated[
        Literal["all", "dsm", "buildings"], typer.Option(help="What gives colour and depth their shape.")
    ] = "all",
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to render.")] = "auto",
    max_distance: Annotated[float | None, typer.Option(help="How far to look, in metres; 20,000 by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Render what cameras see of the region: colour, depth, building ids and silhouettes."""
    layers: Any = layer or ()
    with workspace() as opened:
        files = opened.region(region).render(
            cameras, output, layers=layers, geometry=geometry, device=device, max_distance=max_distance
        )
    summary = f"{len(files)} views in {output}: {', '.join(files.columns[1:])}"
    print(to_json(files.to_dict("records")) if as_json else printable(summary))
