"""Loads the rasters and buildings in a box of a region into a renderer."""

from typing import NamedTuple

import numpy as np

from urbanloc.geo.raster import Grid, Layer
from urbanloc.geo.tiles import Bounds
from urbanloc.storage import buildings, rasters
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.render import Device, Mesh, Patch, Renderer, choose_device

MAX_HEIGHT_CELLS = 2**24
MAX_ORTHO_CELLS = 2**26
MAX_TRIANGLES = 2**22
CACHE_BYTES = 2**30


class Content(NamedTuple):
    """Which of the region's data is rendered."""

    heights: tuple[Layer, ...]  # Each fills the gaps of the one before.
    buildings: bool
    ortho: bool


class RenderScene:
    """The region as it is when this is made. Keeps the renderers that were used last."""

    def __init__(self, stores: Stores, region: RegionRecord, device: Device = "auto") -> None:
        choose_device(device)  # A GPU that is asked for and missing is refused before anything is read.
        self._stores, self._region, self._device = stores, region, device
        layers: tuple[Layer, ...] = ("dsm", "ground", "ortho")
        self.rasters = {layer: found for layer in layers if (found := rasters.coverage(stores.db, region, layer))}
        self.buildings = buildings.extent(stores.db, region)
        self.level_m = self.buildings.ground if self.buildings else 0.0
        """The height of the ground where the region has no model of it."""
        self._cache: dict[tuple[Content, Bounds, Grid | None], Renderer] = {}

    def available(self, *layers: Layer) -> tuple[Layer, ...]:
        """Return those of the layers that the region has."""
        return tuple(layer for layer in layers if layer in self.rasters)

    def extent(self, content: Content) -> Bounds:
        boxes = [self.rasters[layer].bounds for layer in content.heights or (("ortho",) if content.ortho else ())]
        boxes += [self.buildings.bounds] if content.buildings and self.buildings else []
        edges = np.array(boxes or [Bounds(0, 0, 0, 0)], float)
        return Bounds(*edges[:, :2].min(axis=0).tolist(), *edges[:, 2:].max(axis=0).tolist())

    def fits_in_memory(self, content: Content) -> bool:
        """Whether one renderer holds all of it, at full resolution."""
        box = self.extent(content)
        heights, ortho = self._heights_grid(content, box), self._ortho_grid(content, box, 0)
        return not (
            (heights and heights.resolution > self.rasters[content.heights[0]].resolution)
            or (ortho and ortho.resolution > self.rasters["ortho"].resolution)
            or (content.buildings and self.buildings and self.buildings.triangles > MAX_TRIANGLES)
        )

    def renderer(self, content: Content, box: Bounds, pixel_m: float = 0.0) -> Renderer:
        """Rasters are halved until they fit in memory, and the orthophoto for as long as it is finer than `pixel_m`."""
        key = content, box, self._ortho_grid(content, box, pixel_m)
        self._cache[key] = renderer = self._cache.pop(key, None) or self._load(*key)
        while len(self._cache) > 2 and sum(kept.bytes for kept in self._cache.values()) > CACHE_BYTES:
            del self._cache[next(iter(self._cache))]
        return renderer

    def _load(self, content: Content, box: Bounds, ortho_grid: Grid | None) -> Renderer:
        stores, region, heights, ortho = self._stores, self._region, None, None
        mesh = Mesh(*buildings.read_triangles(stores.db, region, box)) if content.buildings else None
        if grid := self._heights_grid(content, box):
            heights = Patch(np.full(grid.shape, np.nan, np.float32), grid.west, grid.north, grid.resolution)
            for layer in content.heights:
                if read := rasters.read_grid(stores, region, layer, grid):
                    np.copyto(heights.values, read.values, where=np.isnan(heights.values))
        if (grid := ortho_grid) and (read := rasters.read_grid(stores, region, "ortho", grid)):
            ortho = Patch(np.dstack([read.values, read.valid * np.uint8(255)]), grid.west, grid.north, grid.resolution)
            if not content.heights:  # The orthophoto needs something to lie on.
                side = max(grid.shape) * grid.resolution
                heights = Patch(np.full((2, 2), self.level_m), grid.west - side / 2, grid.north + side / 2, side)
        return Renderer(heights, ortho, mesh, self._device)

    def _heights_grid(self, content: Content, box: Bounds) -> Grid | None:
        if not content.heights or not (shared := overlap(box, self.extent(Content(content.heights, False, False)))):
            return None
        return _fit_grid(shared, self.rasters[content.heights[0]].resolution, MAX_HEIGHT_CELLS, 0).padded(1)

    def _ortho_grid(self, content: Content, box: Bounds, pixel_m: float) -> Grid | None:
        if not content.ortho or not (shared := overlap(box, self.rasters["ortho"].bounds)):
            return None
        grid = _fit_grid(shared, self.rasters["ortho"].resolution, MAX_ORTHO_CELLS, pixel_m)
        # Starting on round numbers makes the renderer's own halvings the same from any box.
        return grid.part(slice(-(grid.row % 16), grid.height), slice(-(grid.column % 16), grid.width))


def overlap(a: Bounds, b: Bounds) -> Bounds | None:
    box = Bounds(max(a.west, b.west), max(a.south, b.south), min(a.east, b.east), min(a.north, b.north))
    return box if box.west < box.east and box.south < box.north else None


def _fit_grid(box: Bounds, cell: float, max_cells: int, pixel_m: float) -> Grid:
    while (box.east - box.west) * (box.north - box.south) > max_cells * cell**2 or 2 * cell <= pixel_m:
        cell *= 2
    return Grid.covering(box, cell)
