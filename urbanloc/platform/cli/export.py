from pathlib import Path
from typing import Annotated

import typer

from urbanloc.errors import InputError
from urbanloc.platform.cli.app import RegionName, app, workspace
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
    crs: Annotated[str | None, typer.Option(help="The CRS to write in.")] = None,
    bbox: Annotated[str | None, typer.Option(metavar="W,S,E,N", help="Only this part of a raster, in degrees.")] = None,
    resolution: Annotated[float | None, typer.Option(help="The size of a raster's pixels, in metres.")] = None,
) -> None:
    """Write a layer to a file."""
    try:
        corners = None if bbox is None else [float(part) for part in bbox.split(",")]
    except ValueError:
        raise InputError(f"--bbox takes four numbers, such as 11.5,48.1,11.6,48.2, not {bbox!r}.") from None
    with workspace() as opened:
        opened.region(region).export(layer, file, crs, bbox=corners, resolution=resolution)
    tell(f"Wrote {file}")
