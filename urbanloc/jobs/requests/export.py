from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import pydantic

from urbanloc.jobs.requests import Request
from urbanloc.options import ONE_OR_MORE, Day, Numbers

if TYPE_CHECKING:
    import pandas as pd

    from urbanloc.jobs.export.mosaics import Mosaic
    from urbanloc.jobs.export.rendering import Shot, View
    from urbanloc.jobs.inventory.report import Report
    from urbanloc.jobs.session import Session


class _Layer(Request):
    layer: str
    """A view, such as objects or cameras; an SQL query in quotes; or ortho, dsm, ground, points or colmap."""
    crs: str | None = None
    """By default EPSG:4326 for a view, and else the region's."""
    bbox: Numbers = None
    """Only this part of a raster: west, south, east and north, in degrees."""
    resolution: float | None = None
    """The size of a raster's pixels, in metres. By default, the finest that is stored."""


class ReadRaster(_Layer):
    """The layer ortho, dsm or ground, whose `array` is read block by block when it is computed."""

    positional = ("layer",)

    def run(self, session: "Session") -> "Mosaic":
        from urbanloc.jobs.export.layers import horizontal
        from urbanloc.jobs.export.mosaics import open_mosaic

        region = session.region(self.region)
        return open_mosaic(session.stores, region, self.layer, self.bbox, self.resolution, horizontal(region, self.crs))


class Export(_Layer):
    """Write a layer to a file. Returns how many rows were written."""

    positional = ("layer", "path", "crs")

    path: Path
    """Its extension names the format: .csv .xlsx .geojson .gpkg .shp .parquet .tif .laz"""
    where: str | None = None
    """An SQL condition that picks rows of a view."""

    def run(self, session: "Session") -> int:
        from urbanloc.jobs.export.layers import export

        with session.stores.reading(region := session.region(self.region)):
            path = self.path.expanduser()
            return export(session, region, self.layer, path, self.crs, self.bbox, self.resolution, self.where)


class WriteReport(Request):
    """Write the inventory to hand over: a GeoPackage, a workbook, a photo of each object, and a summary page."""

    positional = ("folder",)

    folder: Path
    """The folder to write. An earlier report in it is replaced."""
    crs: str | None = None
    """The CRS of its coordinates. By default, the region's."""
    since: Day = None
    """List only the changes from this day on."""

    def run(self, session: "Session") -> "Report":
        from urbanloc.jobs.inventory.report import write_report

        with session.stores.reading(region := session.region(self.region)):
            return write_report(session, region, self.folder.expanduser(), self.crs, self.since)


class _Rendering(Request):
    cameras: Path
    """A cameras.csv with poses, lenses, width and height."""
    layers: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """color, depth, ids or silhouette. By default, all that there is data for."""
    geometry: Literal["all", "dsm", "buildings"] = "all"
    """Which 3D data the colour and depth are rendered from."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to render."""
    max_distance: float | None = pydantic.Field(None, gt=0, le=1e6)
    """How far to look, in metres. By default, 20 km."""

    def _render(self, session: "Session") -> tuple[list["Shot"], Iterator["View"]]:
        from urbanloc.jobs.export.rendering import choose_layers, read_shots, render_shots
        from urbanloc.jobs.stages.region_renderer import MAX_DISTANCE_M, RegionRenderer

        region = session.region(self.region)
        shots = read_shots(self.cameras.expanduser().resolve(), region.frame)
        renderer = RegionRenderer(session.stores, region, self.geometry, self.device)
        layers = choose_layers(renderer, self.layers)
        return shots, render_shots(renderer, shots, layers, self.max_distance or MAX_DISTANCE_M)


class RenderViews(_Rendering):
    """Render what cameras see of the region, as arrays."""

    positional = ("cameras",)

    def run(self, session: "Session") -> Iterator["View"]:
        return self._render(session)[1]


class Render(_Rendering):
    """Render what cameras see of the region, to files. Returns each camera's name and files."""

    positional = ("cameras", "output")

    output: Path
    """The folder to write, with a folder in it for each layer."""

    def run(self, session: "Session") -> "pd.DataFrame":
        import pandas as pd

        from urbanloc.jobs.export.rendering import file_stems, write_views

        (shots, views), written = self._render(session), []
        for files in write_views(views, file_stems(shots), self.output.expanduser().resolve()):
            written.append(files)
            session.progress("views", len(written), len(shots))
        return pd.DataFrame(written)
