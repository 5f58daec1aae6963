"""Cuts rasters into the region's tiles, clips them to its area, and stores them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from rasterio import Affine
from rasterio.features import geometry_mask

from urbanloc.errors import InputError
from urbanloc.geo.raster import Grid, Layer, Raster
from urbanloc.geo.tiles import Tile
from urbanloc.ingest.projected_area import area_of
from urbanloc.storage import cogs
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores

TILE_PIXELS = 2048
MAX_TILES = 100_000

TileRow = dict[str, Any]


def split(grid: Grid, region: RegionRecord) -> Iterator[tuple[Tile, Grid]]:
    """The grid's part in each tile that touches the area. Pixels keep their size, so edges go to the nearest block."""
    level, area = round(math.log2(TILE_PIXELS * grid.resolution)), area_of(region)
    if area is not None:
        if (inside := grid.overlap(Grid.covering(area.bounds, grid.resolution))) is None:
            return
        grid = inside
    if grid.width * grid.height > MAX_TILES * TILE_PIXELS**2:
        raise InputError(
            f"it would be {grid.width:,} x {grid.height:,} pixels of {grid.resolution:g} m. Check its CRS, or give "
            "the region an area with `region add --bbox`."
        )

    def edge(index: int) -> int:
        return int(round(index * 2.0**level / grid.resolution / cogs.ALIGNMENT) * cogs.ALIGNMENT)

    west, south, east, north = grid.padded(cogs.ALIGNMENT).bounds
    first, last = Tile.at(level, west, south), Tile.at(level, east, north)
    for y in range(last.y, first.y - 1, -1):
        for x in range(first.x, last.x + 1):
            whole = Grid(grid.resolution, edge(x), -edge(y + 1), edge(x + 1) - edge(x), edge(y + 1) - edge(y))
            if (part := whole.overlap(grid)) and (area is None or area.intersects(shapely.box(*part.bounds))):
                yield Tile(level, x, y), part


def store(stores: Stores, region: RegionRecord, layer: Layer, raster: Raster) -> list[TileRow]:
    """Write the blobs. Returns the rows that will name them."""
    rows, area = [], area_of(region)
    for tile, grid in split(raster.grid, region):
        part = raster.cropped(grid)
        if area is not None and not area.covers(box := shapely.box(*grid.bounds)):
            outside = geometry_mask([area & box.buffer(1)], grid.shape, Affine(*grid.transform), all_touched=True)
            part.values[outside], part.valid[outside] = 0 if layer == "ortho" else np.nan, False
        filled = [np.flatnonzero(part.valid.any(axis=axis)) for axis in (1, 0)]
        if not filled[0].size:
            continue
        part = part.cropped(grid.part(*(slice(indices[0], indices[-1] + 1) for indices in filled)))
        data, bounds = cogs.encode(part, str(region.crs)), part.grid.bounds
        outline = region.frame.outline(shapely.box(*bounds))
        rows.append(
            {"region_id": region.id, "layer": layer, **tile._asdict(), "resolution": grid.resolution}
            | bounds._asdict()
            | {"geom": f"SRID=4326;{outline.wkt}", "blob": stores.blobs.put(region.prefix, data), "bytes": len(data)}
        )
    return rows
