"""A region's buildings as triangles."""

from typing import NamedTuple

import numpy as np

from urbanloc.geo.tiles import Bounds
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.vision.arrays import Array

TRIANGLE_BYTES = 36


class Extent(NamedTuple):
    bounds: Bounds
    ground: float
    """A height that nine in ten of the buildings stand above."""
    triangles: int


def pack_triangles(offsets: Array) -> bytes:
    """Corners in metres from the building's own lowest corner, where float32 is exact to 0.1 mm."""
    return offsets.astype("<f4").tobytes()


def read_triangles(db: Database, region: RegionRecord, bounds: Bounds) -> tuple[Array, Array]:
    """(n, 3, 3) corners in the region's frame, and each triangle's id in `buildings`, for all that reach into a box."""
    rows = db.rows("buildings.meshes", region=region.id, **dict(zip(Bounds._fields, map(float, bounds), strict=True)))
    counts = [len(row.mesh) // TRIANGLE_BYTES for row in rows]
    offsets = np.frombuffer(b"".join(row.mesh for row in rows), "<f4").reshape(-1, 3, 3)
    origins = np.array([(row.west, row.south, row.base) for row in rows]).reshape(-1, 1, 3)
    return offsets + np.repeat(origins, counts, axis=0), np.repeat(np.array([row.id for row in rows], np.int32), counts)


def extent(db: Database, region: RegionRecord) -> Extent | None:
    row = db.row("buildings.extent", region=region.id)
    return Extent(Bounds(*row[:4]), row.ground, row.bytes // TRIANGLE_BYTES) if row else None
