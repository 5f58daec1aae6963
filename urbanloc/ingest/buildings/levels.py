"""How high a footprint's ground and roof are, according to the region's ground model and DSM."""

import math
from functools import lru_cache

import numpy as np
import shapely

from urbanloc.geo.raster import Grid, Layer, Raster
from urbanloc.geo.tiles import Bounds, Tile
from urbanloc.storage import rasters
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

WINDOW_LEVEL = 8
FINEST_M = 0.25
AROUND_M = 10.0
GROUND_PERCENTILE = 5
MIN_COVER = 0.25


class Levels:
    """Reads a window at a time, so ask for neighbours in a row."""

    def __init__(self, stores: Stores, region: RegionRecord) -> None:
        self._stores, self._region = stores, region
        layers: tuple[Layer, ...] = ("dsm", "ground")
        found = {layer: rasters.coverage(stores.db, region, layer) for layer in layers}
        self._cells = {layer: max(covered.resolution, FINEST_M) for layer, covered in found.items() if covered}
        self._read = lru_cache(4)(self._read_window)

    def roof(self, footprint: shapely.Geometry, percentile: float) -> float | None:
        heights = self._inside("dsm", footprint)
        known = heights[~np.isnan(heights)]
        return float(np.percentile(known, percentile)) if len(known) > MIN_COVER * len(heights) else None

    def ground(self, footprint: shapely.Geometry) -> float | None:
        """From a ground model, its low side. From a DSM, the low places around it, between trees and neighbours."""
        for layer in ("ground", "dsm"):
            for reach in (0.0, AROUND_M) if layer == "ground" else (AROUND_M,):
                heights = self._inside(layer, footprint.buffer(reach, quad_segs=2) if reach else footprint)
                if len(known := heights[~np.isnan(heights)]):
                    return float(np.percentile(known, GROUND_PERCENTILE))
        return None

    def _inside(self, layer: Layer, area: shapely.Geometry) -> Array:
        """The cells whose centres are in the area, or the one under it if it is smaller than a cell."""
        if layer not in self._cells:
            return np.zeros(0)
        west, south, east, north = area.bounds
        window = Tile.at(WINDOW_LEVEL, west, south).bounds(halo=2**WINDOW_LEVEL / 4)
        if east > window.east or north > window.north:
            window = Bounds(west, south, east, north)
        if (raster := self._read(layer, window)) is None:
            return np.zeros(0)
        grid = Grid.covering(area.bounds, self._cells[layer])
        step = math.ceil(math.sqrt(grid.width * grid.height / 10_000))
        x, y = np.meshgrid(*grid.to_world(np.arange(0.5, grid.width, step), np.arange(0.5, grid.height, step)))
        inside = shapely.contains_xy(area, x, y)
        if not inside.any():
            return raster.at(*shapely.get_coordinates(area.point_on_surface()).T)
        return raster.at(x[inside], y[inside])

    def _read_window(self, layer: Layer, bounds: Bounds) -> Raster | None:
        return rasters.read(self._stores, self._region, layer, bounds, self._cells[layer])
