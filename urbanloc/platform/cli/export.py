from pathlib import Path
from typing import Annotated

import typer

from urbanloc.platform.cli.app import RegionName, app, parse_bbox, workspace
from urbanloc.platform.cli.output import tell


@app.command()
def export(
    region: RegionName,
    layer: Annotated[
        str, typer.Argument(help="A view, such as objects or cameras; or ortho, dsm, ground, points or colmap.")
    ],
    file: Annotated[
        Path, typer.Argument(help="Its extension names the format: .csv .geojson .gpkg .parquet .tif .laz")
    ],
    crs: Annotated[str | None, typer.Option(help="By default EPSG:4326 for a view, and else the region's.")] = None,
    where: Annotated[str | None, typer.Option(help="An SQL condition that picks rows of a view.")] = None,
    bbox: Annotated[str | None, typer.Option(metavar="W,S,E,N", help="Only this part of a raster, in degrees.")] = None,
    resolution: Annotated[float | None, typer.Option(help="The size of a raster's pixels, in metres.")] = None,
) -> None:
    """Write a layer to a file."""
    corners = parse_bbox(bbox)
    with workspace() as opened:
        count = opened.region(region).export(layer, file, crs, bbox=corners, resolution=resolution, where=where)
    tell(f"Wrote {file}" + ("" if count else ", which has no rows"))
