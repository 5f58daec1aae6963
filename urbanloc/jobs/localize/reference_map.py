"""A region's published references and its rasters, as the search for a photo's place reads them."""

import math
import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from urbanloc.jobs.stages.references import BYTE_RANGE
from urbanloc.jobs.stages.region_renderer import RegionRenderer
from urbanloc.storage import rasters
from urbanloc.storage.blobs import unpack
from urbanloc.storage.database import Row, as_bits
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.aerial import retrieval
from urbanloc.vision.aerial.relief import Heights
from urbanloc.vision.aerial.retrieval import Neighbours, Place
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Prior

MAX_WITHOUT_INDEX = 3000
"""So few references are sooner compared one by one."""
NEAR_PRIOR_PER_LEVEL = 1000
REACH_PATCHES = 17
WARM_TILES = 256
MAX_SURFACE_PIXEL_M = 2.5
"""A coarser DSM does not show houses and trees."""
MAX_DISTANCE_M = 65_536.0
"""Enough for a camera that is three times as high as the coarsest tile is wide."""


class _Listed(NamedTuple):
    levels: Array
    xy: Array
    signs: Array


class ReferenceMap:
    def __init__(self, stores: Stores, region: RegionRecord, count: int, levels: tuple[int, ...]) -> None:
        self._stores, self._region, self.levels = stores, region, sorted(levels)
        self._renderer = RegionRenderer(stores, region, "dsm", "auto", or_level=True)
        self._rendering = threading.Lock()  # A large region is loaded in parts, through one connection.
        self.heights = heights_of(stores, region)
        self._all = _listed(stores.db.rows("references.all", region=region.id)) if count <= MAX_WITHOUT_INDEX else None
        self._tile = lru_cache(WARM_TILES)(lambda key: unpack(stores.blobs.get(key)))
        self._near = lru_cache(1)(self._read_near)
        self.pixel_m = ortho.resolution if (ortho := rasters.coverage(stores.db, region, "ortho")) else 0.0

    def nearest_references(self, codes: Array, prior: Prior | None) -> Neighbours:
        if prior and prior.xy:
            return _compared(codes, self._near(*prior.xy, 3 * prior.search_sigma_m))
        if self._all:
            return _compared(codes, self._all)
        with (db := self._stores.db).transaction():
            db.execute("references.tune_index")
            rows = db.rows(
                "references.nearest",
                region=self._region.id,
                codes=as_bits(np.packbits(codes, axis=1)),
                count=retrieval.OPTIONS.neighbours,
            )
        table = np.array(rows, float).reshape(-1, 5)
        return Neighbours(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:4], table[:, 4])

    def patches_around(self, place: Place) -> tuple[Array, Array]:
        reach, size = REACH_PATCHES * float(retrieval.patch_m(place.level)), 2.0**place.level
        edges = {"west": place.x - reach, "south": place.y - reach, "east": place.x + reach, "north": place.y + reach}
        tiles = {name: math.floor(edge / size) for name, edge in edges.items()}
        features, points = [], []
        for row in self._stores.db.rows("references.blobs", region=self._region.id, level=place.level, **tiles):
            tile = self._tile(row.blob)
            near = np.abs(tile["points"][:, :2] - (place.x, place.y)).max(axis=1) < reach
            features.append(tile["features"][near] * np.float32(BYTE_RANGE / 127))
            points.append(tile["points"][near] + (0, 0, self._renderer.level_m or 0))
        return (np.concatenate(features), np.concatenate(points)) if points else (np.zeros((0, 0)), np.zeros((0, 3)))

    def render(self, camera: Camera, rotation: Array, center: Array) -> tuple[Array, Array]:
        with self._rendering:
            views = self._renderer.render(camera, rotation[None], center[None], ("color", "depth"), MAX_DISTANCE_M)
        return views.color[0], views.depth[0]

    def _read_near(self, x: float, y: float, radius: float) -> _Listed:
        where = {"region": self._region.id, "levels": self.levels, "x": x, "y": y, "radius": radius}
        return _listed(self._stores.db.rows("references.near", count=NEAR_PRIOR_PER_LEVEL, **where))


def heights_of(stores: Stores, region: RegionRecord) -> Heights:
    if dsm := rasters.coverage(stores.db, region, "dsm"):
        return "surface" if dsm.resolution <= MAX_SURFACE_PIXEL_M else "ground"
    return "ground" if rasters.coverage(stores.db, region, "ground") else "none"


def _listed(rows: list[Row]) -> _Listed:
    bits = np.unpackbits(np.frombuffer(b"".join(row.code for row in rows), np.uint8))
    table = np.array([row[:3] for row in rows]).reshape(-1, 3)
    return _Listed(table[:, 0].astype(int), table[:, 1:], np.float32(2) * bits.reshape(-1, retrieval.CODE_BITS) - 1)


def _compared(codes: Array, listed: _Listed) -> Neighbours:
    distances = (retrieval.CODE_BITS - (np.float32(2) * codes - 1) @ listed.signs.T) / 2
    count = min(retrieval.OPTIONS.neighbours, distances.shape[1])
    nearest = distances.argpartition(count - 1, axis=1)[:, :count]
    windows, found = np.indices(nearest.shape)[0].ravel(), nearest.ravel()
    return Neighbours(windows, listed.levels[found], listed.xy[found], distances[windows, found])
