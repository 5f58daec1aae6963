"""Files that GDAL reads, warped into the region tile by tile."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.io import DatasetReader
from rasterio.windows import Window

from urbanloc.errors import InputError
from urbanloc.geo.placement import Placement
from urbanloc.geo.raster import Grid, Layer, Raster
from urbanloc.ingest.files import SourceFile, scratch_folder
from urbanloc.ingest.georeference import place
from urbanloc.ingest.options import CrsOptions
from urbanloc.ingest.projected_area import area_of
from urbanloc.ingest.rasters import gdal, tiling
from urbanloc.ingest.rasters.pixel_map import PixelMap, pixel_map
from urbanloc.ingest.rasters.tasks import Task
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

MAX_RESIDUAL_PX = 3  # A control point is picked to a pixel or two.


class Pixels(Protocol):
    """How a file's bands become colours or heights."""

    def read(self, dataset: DatasetReader, window: Window) -> tuple[Array, Array]:
        """The values, and which of them are valid."""


def place_dataset(
    run: Ingestion, file: SourceFile, dataset: DatasetReader, options: CrsOptions, unit: float | None = None
) -> Placement:
    mapping = pixel_map(dataset)
    stated = gdal.prj_crs(file) if mapping.crs is None or mapping.crs.is_engineering else mapping.crs
    if mapping.residual_px > MAX_RESIDUAL_PX:
        run.report.warn(
            f"{file} is bent by up to {mapping.residual_px:.0f} pixels to meet its control points. Is one wrong?"
        )
    x, y = map(float, mapping.to_crs(dataset.width / 2, dataset.height / 2))
    return place(run, stated, x, y, options, unit)


@dataclass(frozen=True)
class Warp(Task):
    layer: Layer
    pixels: Pixels
    targets: tuple[Grid, ...] = ()

    def tasks(self, dataset: DatasetReader) -> list[Task]:
        """One for each tile, or one for all where the file can only be read from its start."""
        grids = self._grids(dataset)
        if len(grids) > 1 and (self.file.is_packed or not _has_random_access(dataset)):
            return [replace(self, targets=tuple(grids))]
        return [replace(self, targets=(grid,)) for grid in grids]

    def _grids(self, dataset: DatasetReader) -> list[Grid]:
        left, top, right, bottom = 0, 0, dataset.width, dataset.height
        mapping = pixel_map(dataset)
        if (area := area_of(self.region)) is not None:
            if (window := self._window(dataset, mapping, area.bounds)) is None:
                return []
            (top, bottom), (left, right) = window.toranges()
        x, y = self.placement.to_region(*mapping.to_crs(*_lattice(left, top, right, bottom)))
        if not np.isfinite([x, y]).all():
            raise InputError("it reaches beyond the region's CRS. Give the region an area with `region add --bbox`.")
        grid = Grid.covering((x.min(), y.min(), x.max(), y.max()), self._resolution(mapping, left, top))
        return [part for _, part in tiling.split(grid, self.region)]

    def _window(self, dataset: DatasetReader, mapping: PixelMap, bounds: Sequence[float]) -> Window | None:
        """The file's pixels under a box of the region, with a margin for resampling."""
        x, y = self.placement.from_region(*_lattice(*bounds))
        if self.placement.period and self.placement.period / 2 < np.ptp(x) < np.inf:
            raise InputError("it runs around the Earth, and its two ends meet in the region. Cut out that part first.")
        columns, rows = mapping.to_pixels(x, y)
        if not np.isfinite([columns, rows]).all():
            return None
        left, right = max(math.floor(columns.min()) - 2, 0), min(math.ceil(columns.max()) + 2, dataset.width)
        top, bottom = max(math.floor(rows.min()) - 2, 0), min(math.ceil(rows.max()) + 2, dataset.height)
        return Window(left, top, right - left, bottom - top) if left < right and top < bottom else None

    def _resolution(self, mapping: PixelMap, column: float, row: float) -> float:
        """A reprojected pixel's size varies, so it is rounded until the files of one data set share it."""
        at = mapping.to_crs(column + np.array([0, 1, 0]), row + np.array([0, 0, 1]))
        size, in_file = (np.hypot(x[1:] - x[0], y[1:] - y[0]).min() for x, y in (self.placement.to_region(*at), at))
        if not 1e-3 <= size <= 1e4:
            raise InputError(f"its pixels would be {size:.3g} m wide. Check its CRS and its world file.")
        return float(f"{size:.4g}" if math.isclose(size, in_file, rel_tol=1e-6) else f"{size:.2g}")

    def __call__(self, stores: Stores) -> list[tiling.TileRow]:
        with gdal.opened(self.file) as dataset:
            size = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
            if len(self.targets) == 1 or size <= gdal.CACHE_BYTES / 2:
                return self._store(stores, dataset, self.targets)
            with scratch_folder() as folder:
                rasterio.shutil.copy(dataset, path := folder / "tiled.tif", driver="GTiff", tiled=True)
                with gdal.opened(SourceFile.scratch(path)) as tiled:
                    return self._store(stores, tiled, self.targets)

    def store_whole(self, stores: Stores) -> list[tiling.TileRow]:
        with gdal.opened(self.file) as dataset:
            return self._store(stores, dataset, self._grids(dataset))

    def _store(self, stores: Stores, dataset: DatasetReader, grids: Iterable[Grid]) -> list[tiling.TileRow]:
        mapping = pixel_map(dataset)
        rasters = filter(None, (self._warped(dataset, mapping, grid) for grid in grids))
        return [row for raster in rasters for row in tiling.store(stores, self.region, self.layer, raster)]

    def _warped(self, dataset: DatasetReader, mapping: PixelMap, grid: Grid) -> Raster | None:
        from urbanloc.vision.warp import knots, warp

        if (window := self._window(dataset, mapping, grid.bounds)) is None:
            return None
        columns, rows = mapping.to_pixels(*self.placement.from_region(*grid.to_world(*knots(grid.shape))))
        values, valid = self.pixels.read(dataset, window)
        raster = Raster(grid, *warp(values, valid, columns - window.col_off, rows - window.row_off, grid.shape))
        return raster if self.layer == "ortho" else in_region_heights(raster, self.placement)


def in_region_heights(raster: Raster, placement: Placement) -> Raster:
    """From metres in the file's height reference. A geoid is smooth, so it is looked up only at knots."""
    if not placement.vertical and not placement.offset:
        return raster
    from urbanloc.vision.warp import interpolate_knots, knots

    shift = placement.heights(*placement.from_region(*raster.grid.to_world(*knots(raster.grid.shape))), 0)
    converted = Raster.of_heights(raster.grid, raster.values + interpolate_knots(shift, raster.grid.shape))
    if (raster.valid & ~converted.valid).any():
        raise InputError("the geoid grid covers only a part of it.")
    return converted


def _has_random_access(dataset: DatasetReader) -> bool:
    return bool(dataset.block_shapes[0][1] < dataset.width) and dataset.block_shapes[0][0] < dataset.height


def _lattice(left: float, top: float, right: float, bottom: float) -> tuple[Array, Array]:
    x, y = np.meshgrid(np.linspace(left, right, 9), np.linspace(top, bottom, 9))
    return x.ravel(), y.ravel()
