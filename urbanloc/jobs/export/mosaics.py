"""A raster layer as one mosaic, in any CRS, whose blocks are read where they are computed."""

import math
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast, get_args

import numpy as np
import pyproj
import shapely

from urbanloc.errors import InputError, NotFoundError
from urbanloc.geo import antimeridian
from urbanloc.geo.placement import operation_at, pipeline
from urbanloc.geo.raster import Grid, Layer, Raster
from urbanloc.geo.tiles import Bounds
from urbanloc.storage import rasters
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.snapshots import Snapshot
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

if TYPE_CHECKING:
    import dask.array

LAYERS = get_args(Layer)
BLOCK_PIXELS = 2048
MAX_INFLATION = 20
"""A mosaic too large for one read may have this many times the pixels that are stored for it."""

_METRES_IN_DEGREE = 111_320


@dataclass(frozen=True)
class _Reader:
    """All that a worker needs to read a block."""

    database_url: str = field(repr=False)
    store_location: str
    snapshot: Snapshot
    region: RegionRecord
    layer: Layer
    resolution_m: float
    from_region: str | None
    """The PROJ pipeline to the mosaic's CRS, if that is not the region's."""

    def __call__(self, grid: Grid) -> Array:
        stores = Stores(self.database_url, self.store_location)
        with closing(stores.db):
            self.snapshot.begin_in(stores.db)
            raster = self._read(stores, grid) or Raster.empty(grid, self.layer)
        return np.dstack([raster.values, raster.valid * np.uint8(255)]) if self.layer == "ortho" else raster.values

    def _read(self, stores: Stores, grid: Grid) -> Raster | None:
        if self.from_region is None:
            return rasters.read_grid(stores, self.region, self.layer, grid)
        from urbanloc.vision.warp import knots, warp

        x, y = pipeline(self.from_region).transform(*grid.to_world(*knots(grid.shape)), direction="INVERSE")
        around = Grid.covering((x.min(), y.min(), x.max(), y.max()), self.resolution_m).padded(1)
        if (source := rasters.read_grid(stores, self.region, self.layer, around)) is None:
            return None
        return Raster(grid, *warp(source.values, source.valid, *around.to_pixels(x, y), grid.shape))


@dataclass(frozen=True)
class Mosaic:
    grid: Grid
    """Its `transform`, `bounds` and `resolution` are in the units of `crs`."""
    crs: pyproj.CRS
    height_reference: str | None
    read: _Reader = field(repr=False)
    """Returns the array of any part of the grid."""
    stored: shapely.STRtree = field(repr=False)
    """Where there is data."""

    @cached_property
    def array(self) -> "dask.array.Array":
        """North up. Colours are (rows, columns, 4) RGBA bytes; heights are float32 metres, NaN where missing."""
        from dask.array.core import Array as DaskArray

        bands, name = (4,) * (self.read.layer == "ortho"), f"{self.read.layer}-{uuid.uuid4().hex}"
        rows, columns = self._edges
        graph = {
            (name, *divmod(number, len(columns) - 1), *(0,) * len(bands)): (partial(self.read, block),)
            for number, block in enumerate(self.blocks())
        }
        chunks = (*(tuple(np.diff(edges).tolist()) for edges in (rows, columns)), *((count,) for count in bands))
        return DaskArray(graph, name, chunks, dtype=np.uint8 if bands else np.float32)

    @property
    def _edges(self) -> list[list[int]]:
        return [[*range(0, size, BLOCK_PIXELS), size] for size in self.grid.shape]

    def blocks(self) -> list[Grid]:
        rows, columns = (list(map(slice, edges, edges[1:])) for edges in self._edges)
        return [self.grid.part(row, column) for row in rows for column in columns]

    def has_data(self, part: Grid) -> bool:
        return bool(self.stored.query(shapely.box(*part.padded(1).bounds)).size)


def open_mosaic(
    stores: Stores,
    region: RegionRecord,
    name: str,
    bbox: Sequence[float] | None,
    resolution: float | None,
    crs: pyproj.CRS | None,
) -> Mosaic:
    if name not in LAYERS:
        raise NotFoundError(f"There is no raster layer {name!r}. Use one of: {', '.join(LAYERS)}.")
    if resolution is not None and not 1e-3 <= resolution <= 1e4:
        raise InputError(f"A resolution is the size of a pixel in metres, from 0.001 to 10,000, not {resolution}.")
    layer = cast(Layer, name)
    snapshot = stores.snapshot(blobs_of=region)
    with closing(Database(stores.db.url)) as db:
        snapshot.begin_in(db)
        boxes, sizes = _stored(db, region, layer, bbox)
    resolution, stored_pixels = resolution or float(sizes.min()), (shapely.area(boxes) / sizes**2).sum()
    target, from_region, pixel = region.frame.crs, None, resolution
    if crs is not None and not crs.equals(target):
        target = crs
        from_region = operation_at(region.frame.crs, target, *boxes[0].centroid.coords[0]).definition
        x, y = pipeline(from_region).transform(*shapely.get_coordinates(boxes).T)
        x = antimeridian.nearest_turn(x, x.max(), antimeridian.period_of(target))
        boxes = shapely.set_coordinates(boxes, np.column_stack([x, y]))
        pixel /= target.axis_info[0].unit_conversion_factor if target.is_projected else _METRES_IN_DEGREE
    if not np.isfinite(bounds := shapely.total_bounds(boxes)).all():
        raise InputError(f"{target.name} cannot hold the region. Choose another CRS.")
    grid = Grid.covering(Bounds(*bounds), pixel)
    _check_size(layer, grid, resolution, stored_pixels)
    reader = _Reader(stores.db.url, stores.store_location, snapshot, region, layer, resolution, from_region)
    return Mosaic(grid, target, region.height_reference, reader, shapely.STRtree(boxes))


def _stored(db: Database, region: RegionRecord, layer: Layer, bbox: Sequence[float] | None) -> tuple[Array, Array]:
    """The box and the pixel size of each tile, as far as it is inside `bbox`."""
    from urbanloc.ingest.area import read_area

    if not (rows := db.rows("rasters.boxes", region=region.id, layer=layer)):
        command = {"ortho": "`ingest ortho`", "dsm": "`ingest dsm` or `ingest lidar`"}.get(layer)
        advice = command or "`ingest lidar` or `ingest dsm --terrain`"
        raise NotFoundError(f"The region {region.name} has no {layer} yet. Add one with {advice}.")
    *edges, sizes = np.array(rows).T
    boxes = shapely.box(*edges)
    if (area := read_area(bbox, None)) is not None:
        extent = region.frame.outline(shapely.box(*shapely.total_bounds(boxes)))
        area = shapely.segmentize(area & antimeridian.cut(extent.envelope.buffer(0.01)), 0.01)
        boxes = shapely.intersection(
            boxes, shapely.transform(area, region.frame.from_lonlat, interleaved=False).envelope
        )
    if not (kept := shapely.area(boxes) > 0).any():
        raise InputError(f"The region {region.name} has no {layer} inside that bounding box.")
    return boxes[kept], sizes[kept]


def _check_size(layer: Layer, grid: Grid, resolution: float, stored_pixels: float) -> None:
    """One stray tile far away, or a resolution in the wrong unit, asks for a raster that is nearly all filling."""
    pixels = math.prod(grid.shape)
    if pixels > max(rasters.MAX_PIXELS, MAX_INFLATION * stored_pixels):
        kilometres = " x ".join(f"{size * resolution / 1000:.1f}" for size in (grid.width, grid.height))
        raise InputError(
            f"That {layer} would be {grid.width:,} x {grid.height:,} pixels of {resolution:g} m ({kilometres} km, "
            f"{pixels * 4 / 1e9:,.1f} GB), but only {stored_pixels:,.0f} are stored for it. Choose a part with --bbox "
            "or a coarser --resolution, or remove the source that lies apart."
        )
