"""Describes a tile of the orthophoto, at one scale, for place recognition."""

import numpy as np

from urbanloc.geo.raster import Grid, Layer
from urbanloc.geo.tiles import Tile
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage import rasters
from urbanloc.storage.blobs import pack
from urbanloc.storage.database import as_bits
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.aerial import retrieval
from urbanloc.vision.aerial.retrieval import TILE_PATCHES
from urbanloc.vision.arrays import Array
from urbanloc.vision.models.backbone import PATCH, backbone

SURFACES: tuple[Layer, ...] = ("dsm", "ground")
MIN_PATCHES = 32
BYTE_RANGE = 0.3
"""Hardly any part of a unit feature is larger."""


def compute(task: Task) -> Output:
    if (view := tile_view(task.stores, task.region, task.tile)) is None:
        return Output()
    image, mask, points = view
    features = retrieval.centred(backbone().features(image, mask))
    codes, middles = retrieval.window_codes(features, mask, retrieval.MAP_STRIDE)
    centers = task.tile.center + middles * retrieval.patch_m(task.tile.level)
    rows = [
        {"region_id": task.region.id, "level": task.tile.level, "x": x, "y": y, "code": code}
        for (x, y), code in zip(centers.tolist(), as_bits(np.packbits(codes, axis=1)), strict=True)
    ]
    small = (127 / BYTE_RANGE * features).round().clip(-127, 127).astype(np.int8)
    return Output(pack({"features": small, "points": points}), {"reference": rows}, {"references": len(rows)})


def tile_view(stores: Stores, region: RegionRecord, tile: Tile) -> tuple[Array, Array, Array] | None:
    """Returns the tile's pixels, the mask of its patches that have colour and height, and the (N, 3) point in the
    middle of each of those. In a region with no heights at all, every height is 0.
    """
    cells = Grid.covering(tile.bounds(), tile.size / TILE_PATCHES)
    pixels = Grid(cells.resolution / PATCH, *(PATCH * number for number in cells[1:]))
    if (ortho := rasters.read_grid(stores, region, "ortho", pixels)) is None:
        return None
    layers = [layer for layer in SURFACES if rasters.coverage(stores.db, region, layer)]
    heights = np.full(cells.shape, np.nan if layers else 0.0)
    for layer in layers:
        if surface := rasters.read_grid(stores, region, layer, cells):
            np.copyto(heights, surface.values, where=np.isnan(heights))
    cover = ortho.valid.reshape(TILE_PATCHES, PATCH, TILE_PATCHES, PATCH).mean(axis=(1, 3))
    if (mask := (cover > 0.75) & ~np.isnan(heights)).sum() < MIN_PATCHES:
        return None
    rows, columns = np.nonzero(mask)
    return ortho.values, mask, np.column_stack([*cells.to_world(columns + 0.5, rows + 0.5), heights[mask]])
