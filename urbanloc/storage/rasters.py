"""A region's orthophoto, surface and ground: tiles in the store, stacked into one raster as they are read."""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np

from urbanloc.errors import InputError
from urbanloc.geo.raster import Grid, Layer, Raster
from urbanloc.geo.tiles import Bounds
from urbanloc.storage.database import Database, Row
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores

MAX_PIXELS = 2**28

_ADD_POINTS: dict[Layer, np.ufunc] = {"dsm": np.fmax, "ground": np.fmin}


class Coverage(NamedTuple):
    bounds: Bounds
    resolution: float
    """The finest of any source."""


def coverage(db: Database, region: RegionRecord, layer: Layer) -> Coverage | None:
    row = db.row("rasters.coverage", region=region.id, layer=layer)
    return Coverage(Bounds(*row[:4]), row.resolution) if row else None


def finest_resolution(db: Database, region: RegionRecord, layer: Layer, bounds: Bounds) -> float:
    """Infinite where there is no tile."""
    return float(min((tile.resolution for tile in _stack(db, region, layer, bounds)), default=math.inf))


def read(
    stores: Stores, region: RegionRecord, layer: Layer, bounds: Bounds, resolution: float | None = None
) -> Raster | None:
    """The whole pixels that cover `bounds`, by default at the finest resolution there. None if none is valid.

    Pixels are counted from the CRS's origin, so two reads at one resolution agree wherever they overlap.
    """
    if resolution is None:
        if not (tiles := _stack(stores.db, region, layer, bounds)):
            return None
        resolution = min(tile.resolution for tile in tiles)
    return read_grid(stores, region, layer, Grid.covering(bounds, resolution))


def read_grid(stores: Stores, region: RegionRecord, layer: Layer, grid: Grid) -> Raster | None:
    if grid.width * grid.height > MAX_PIXELS:
        raise InputError(
            f"That part of {layer} is {grid.width:,} x {grid.height:,} pixels of {grid.resolution:.3g} m, and one read "
            f"holds at most {MAX_PIXELS:,}. Ask for a smaller box or a coarser resolution."
        )
    result = None
    # Wide enough for the neighbours of an edge pixel, unless their source is over 30 times as coarse.
    tiles = _stack(stores.db, region, layer, grid.padded(32).bounds)
    for _, alike in groupby(tiles, key=lambda tile: (tile.source_id, tile.resolution)):
        if mosaic := _mosaic(stores, layer, list(alike), grid):
            if result is None:
                result = mosaic
            else:
                result.paint(mosaic)
    return result if result and result.valid.any() else None


def _stack(db: Database, region: RegionRecord, layer: Layer, bounds: Bounds) -> list[Row]:
    edges = {name: float(edge) for name, edge in zip(Bounds._fields, bounds, strict=True)}
    return db.rows("rasters.stack", region=region.id, layer=layer, **edges)


def _mosaic(stores: Stores, layer: Layer, tiles: list[Row], grid: Grid) -> Raster | None:
    """Tiles are joined on their own pixels and resampled as one, which leaves no seam between them."""
    from urbanloc.storage import cogs

    halvings = min(max(math.floor(math.log2(grid.resolution / tiles[0].resolution) + 1e-9), 0), cogs.OVERVIEWS)
    resolution = tiles[0].resolution * 2**halvings
    is_aligned = math.isclose(resolution, grid.resolution, rel_tol=1e-12)
    native = grid if is_aligned else Grid.covering(grid.bounds, resolution).padded(1)
    boxes = (Grid.covering((tile.west, tile.south, tile.east, tile.north), resolution) for tile in tiles)
    tiles = [tile for tile, box in zip(tiles, boxes, strict=True) if native.overlap(box)]
    if not tiles:
        return None
    joined = Raster.empty(native, layer)
    for tile in tiles:
        if part := cogs.decode(stores.blobs.get(tile.blob), native, halvings):
            if halvings and not tile.from_points:
                _blend_rim(part, joined.cropped(part.grid), tile)
            joined.paint(part, _ADD_POINTS[layer] if tile.from_points else None)
    if is_aligned:
        return joined
    from urbanloc.vision.warp import knots, warp

    columns, rows = native.to_pixels(*grid.to_world(*knots(grid.shape)))
    return Raster(grid, *warp(joined.values, joined.valid, columns, rows, grid.shape))


def _blend_rim(part: Raster, below: Raster, tile: Row) -> None:
    """Where a file ends inside an overview's pixel, that pixel is the mean of its share and of its neighbour's."""
    (left, right), (top, bottom) = part.grid.to_pixels([tile.west, tile.east], [tile.north, tile.south])
    down, across = (
        np.diff(np.arange(size + 1).clip(start, stop)).astype(np.float32)
        for size, start, stop in zip(part.grid.shape, (top, left), (bottom, right), strict=True)
    )
    rows, columns = np.nonzero(part.valid & below.valid & ~np.outer(down > 0.999, across > 0.999))
    mine, theirs = part.values[rows, columns].T.astype(np.float32), below.values[rows, columns].T
    mixed = (theirs + (mine - theirs) * down[rows] * across[columns]).T
    part.values[rows, columns] = mixed.round() if part.values.ndim == 3 else mixed
