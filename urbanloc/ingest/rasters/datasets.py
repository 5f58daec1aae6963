"""Files that GDAL reads, warped into the region tile by tile."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import pyproj
import rasterio
import rasterio.shutil
from numpy.typing import ArrayLike
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from urbanloc.errors import InputError
from urbanloc.geo.placement import Placement
from urbanloc.geo.raster import Grid, Layer, Raster
from urbanloc.ingest.georeference import CrsOptions, place
from urbanloc.ingest.rasters import tiling
from urbanloc.ingest.rasters.files import SourceFile, scratch_folder
from urbanloc.ingest.rasters.source import Task
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

CACHE_BYTES = 64 * 2**20

# Formats that hold their own pixels. VRT, WMS and their like name other paths and URLs to read.
_DRIVERS = [
    *("GTiff", "JP2OpenJPEG", "JPEG", "PNG", "WEBP", "BMP", "GIF", "HFA", "GPKG", "MBTiles", "NITF", "netCDF"),
    *("AAIGrid", "GRASSASCIIGrid", "AIG", "EHdr", "ENVI", "SRTMHGT", "USGSDEM", "DTED", "BT", "SAGA", "RST"),
    *("GSAG", "GSBG", "GS7BG"),
]
_ADVICE = {
    ".ecw": "it is ECW, which needs a proprietary reader. Convert it to GeoTIFF first.",
    ".sid": "it is MrSID, which needs a proprietary reader. Convert it to GeoTIFF first.",
    ".vrt": "it only points to other files. Ingest those, or their folder.",
    **dict.fromkeys((".las", ".laz"), "it is a point cloud. Use `ingest lidar`."),
}


class Pixels(Protocol):
    """How a file's bands become colours or heights."""

    def read(self, dataset: DatasetReader, window: Window) -> tuple[Array, Array]:
        """The values, and which of them are valid."""


@contextmanager
def opened(path: str) -> Iterator[DatasetReader]:
    settings = rasterio.Env(
        GDAL_CACHEMAX=CACHE_BYTES,
        GTIFF_REPORT_COMPD_CS=True,
        GDAL_ERROR_ON_LIBJPEG_WARNING=True,  # Or a file cut short is filled with grey.
        CPL_VSIL_GZIP_WRITE_PROPERTIES=False,
    )
    try:
        with settings, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):  # noqa: SIM117
            with DatasetReader(path, driver=_DRIVERS) as dataset:
                yield dataset
    except (RasterioError, CPLE_BaseError) as error:
        advice = _ADVICE.get(path[-4:].lower())
        raise InputError(advice or f"it is damaged, or not a raster ({error.__cause__ or error})") from None


def place_dataset(
    run: Ingestion, file: SourceFile, dataset: DatasetReader, options: CrsOptions, unit: float | None = None
) -> Placement:
    if dataset.transform.is_identity or not abs(dataset.transform.determinant) > 0:
        raise InputError("it has no georeference. Put its world file beside it, or rectify it to a GeoTIFF.")
    stated = pyproj.CRS(dataset.crs.to_wkt(version="WKT2_2019")) if dataset.crs else None
    if stated is None or stated.is_engineering:
        stated = file.prj_crs()
    x, y = map(float, applied(dataset.transform, dataset.width / 2, dataset.height / 2))
    return place(run, stated, x, y, options, unit)


@dataclass(frozen=True)
class Warp:
    region: RegionRecord
    layer: Layer
    placement: Placement
    pixels: Pixels

    def tasks(self, file: SourceFile, dataset: DatasetReader) -> list[Task]:
        """One for each tile, or one for all where the file can only be read from its start."""
        grids = self.grids(dataset)
        if len(grids) > 1 and (file.is_packed or not _has_random_access(dataset)):
            return [partial(self.from_start, file.gdal_path, grids)]
        return [partial(self.windows, file.gdal_path, [grid]) for grid in grids]

    def grids(self, dataset: DatasetReader) -> list[Grid]:
        left, top, right, bottom = 0, 0, dataset.width, dataset.height
        if (area := tiling.area_of(self.region)) is not None:
            if (window := self._window(dataset, area.bounds)) is None:
                return []
            (top, bottom), (left, right) = window.toranges()
        x, y = self.placement.to_region(*applied(dataset.transform, *_lattice(left, top, right, bottom)))
        if not np.isfinite([x, y]).all():
            raise InputError("it reaches beyond the region's CRS. Give the region an area with `region add --bbox`.")
        grid = Grid.covering((x.min(), y.min(), x.max(), y.max()), self._resolution(dataset, left, top))
        return [part for _, part in tiling.split(grid, self.region)]

    def _window(self, dataset: DatasetReader, bounds: tuple[float, float, float, float]) -> Window | None:
        """The file's pixels under a box of the region, with a margin for resampling."""
        columns, rows = applied(~dataset.transform, *self.placement.from_region(*_lattice(*bounds)))
        if not np.isfinite([columns, rows]).all():
            return None
        left, right = max(math.floor(columns.min()) - 2, 0), min(math.ceil(columns.max()) + 2, dataset.width)
        top, bottom = max(math.floor(rows.min()) - 2, 0), min(math.ceil(rows.max()) + 2, dataset.height)
        return Window(left, top, right - left, bottom - top) if left < right and top < bottom else None

    def _resolution(self, dataset: DatasetReader, column: float, row: float) -> float:
        """A reprojected pixel's size varies, so it is rounded until the files of one data set share it."""
        at = applied(dataset.transform, column + np.array([0, 1, 0]), row + np.array([0, 0, 1]))
        x, y = self.placement.to_region(*at)
        size = np.hypot(x[1:] - x[0], y[1:] - y[0]).min()
        if not 1e-3 <= size <= 1e4:
            raise InputError(f"its pixels would be {size:.3g} m wide. Check its CRS and its world file.")
        return float(f"{size:.4g}" if math.isclose(size, min(dataset.res), rel_tol=1e-6) else f"{size:.2g}")

    def from_start(self, path: str, grids: list[Grid], stores: Stores) -> list[tiling.TileRow]:
        with opened(path) as dataset, scratch_folder() as folder:
            if dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize > CACHE_BYTES / 2:
                rasterio.shutil.copy(dataset, path := str(folder / "tiled.tif"), driver="GTiff", tiled=True)
            return self.windows(path, grids, stores)

    def windows(self, path: str, grids: list[Grid], stores: Stores) -> list[tiling.TileRow]:
        rows = []
        with opened(path) as dataset:
            for grid in grids:
                if raster := self._warped(dataset, grid):
                    rows += tiling.store(stores, self.region, self.layer, raster)
        return rows

    def _warped(self, dataset: DatasetReader, grid: Grid) -> Raster | None:
        from urbanloc.vision.warp import knots, warp

        if (window := self._window(dataset, grid.bounds)) is None:
            return None
        columns, rows = applied(~dataset.transform, *self.placement.from_region(*grid.to_world(*knots(grid.shape))))
        values, valid = self.pixels.read(dataset, window)
        raster = Raster(grid, *warp(values, valid, columns - window.col_off, rows - window.row_off, grid.shape))
        return raster if self.layer == "ortho" else in_region_heights(raster, self.placement)


def in_region_heights(raster: Raster, placement: Placement) -> Raster:
    """From metres in the file's height reference. A geoid is smooth, so it is looked up only at knots."""
    from urbanloc.vision.warp import between_knots, knots

    if not placement.vertical and not placement.offset:
        return raster
    shift = placement.heights(*placement.from_region(*raster.grid.to_world(*knots(raster.grid.shape))), 0)
    converted = Raster.of_heights(raster.grid, raster.values + between_knots(shift, raster.grid.shape))
    if (raster.valid & ~converted.valid).any():
        raise InputError("the geoid grid covers only a part of it.")
    return converted


def _has_random_access(dataset: DatasetReader) -> bool:
    return bool(dataset.block_shapes[0][1] < dataset.width) and dataset.block_shapes[0][0] < dataset.height


def _lattice(left: float, top: float, right: float, bottom: float) -> tuple[Array, Array]:
    x, y = np.meshgrid(np.linspace(left, right, 9), np.linspace(top, bottom, 9))
    return x.ravel(), y.ravel()


def applied(transform: rasterio.Affine, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    a, b, c, d, e, f = transform[:6]
    return a * np.asarray(x) + b * np.asarray(y) + c, d * np.asarray(x) + e * np.asarray(y) + f
