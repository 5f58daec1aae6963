"""The options that say where files lie, which several ingest commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Crs = Annotated[str | None, typer.Option(help="The files' CRS, if they state none or a wrong one.")]
Heights = Annotated[
    str | None, typer.Option(help="What their heights are measured from: ellipsoid, or a vertical CRS.")
]
HeightUnit = Annotated[Literal["m", "cm", "mm", "ft", "us-ft"] | None, typer.Option(help="The unit of their heights.")]
HeightOffset = Annotated[float | None, typer.Option(help="Metres to add to heights, in place of a conversion.")]
Geoid = Annotated[Path | None, typer.Option(help="A geoid grid, to convert to or from ellipsoidal heights.")]
