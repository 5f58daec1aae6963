"""From faces in the region's frame to triangles and a footprint."""

from collections.abc import Sequence
from typing import NamedTuple

import mapbox_earcut
import numpy as np
import shapely

from urbanloc.ingest.buildings.model import Face
from urbanloc.vision.arrays import Array

MIN_FACE_M2 = 1e-6
GAP_M = 0.01
"""Faces this close together in plan are joined."""
MIN_UPWARD = 0.05
"""The least vertical part of a unit normal that is not a wall's."""


class Facets(NamedTuple):
    triangles: Array
    """(n, 3, 3) corners."""
    bad_faces: int


def triangulate(faces: Sequence[Face]) -> Facets:
    """Each face in the plane of the two axes that show most of it. One with no area is left out and counted."""
    usable = [[ring for ring in face if len(ring) > 2] for face in faces if len(face[0]) > 2]
    if not usable:
        return Facets(np.zeros((0, 3, 3)), len(faces))
    corners = np.concatenate([ring for face in usable for ring in face])
    near = corners - corners[0]
    ends = np.cumsum([len(ring) for face in usable for ring in face])
    starts, following = np.append(0, ends[:-1]), np.arange(1, len(corners) + 1)
    following[ends - 1] = starts
    outer = np.cumsum([0] + [len(face) for face in usable])
    normals = abs(np.add.reduceat(np.cross(near, near[following]), starts)[outer[:-1]])
    planes = [np.ascontiguousarray(near[:, axes]) for axes in ([1, 2], [0, 2], [0, 1])]
    indices = [np.zeros(0, np.uint32)]
    for face in np.flatnonzero(normals.max(axis=1) > 2 * MIN_FACE_M2).tolist():
        first, rings = starts[outer[face]], ends[outer[face] : outer[face + 1]]
        flat = planes[normals[face].argmax()][first : rings[-1]]
        indices.append(mapbox_earcut.triangulate_float64(flat, (rings - first).astype(np.uint32)) + first)
    return Facets(corners[np.concatenate(indices)].reshape(-1, 3, 3), len(faces) - len(indices) + 1)


def shadow(faces: Sequence[Face]) -> list[shapely.Geometry]:
    """What the faces cover, seen from above. Walls cover nothing."""
    plans = np.array([_plan(face) for face in faces if len(face[0]) > 2], object)
    return list(shapely.make_valid(plans, method="structure", keep_collapsed=False))


def _plan(face: Face) -> shapely.Polygon:
    return shapely.polygons(
        face[0][:, :2], [shapely.linearrings(ring[:, :2]) for ring in face[1:] if len(ring) > 2] or None
    )


def lying(triangles: Array) -> list[shapely.Geometry]:
    """The triangles that are not parts of walls, seen from above."""
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return list(shapely.polygons(triangles[abs(normals[:, 2]) > MIN_UPWARD * np.linalg.norm(normals, axis=1), :, :2]))


def enclosed(walls: Array) -> list[shapely.Geometry]:
    """What triangles surround, for a model with neither roof nor floor. A lone wall gets a little thickness."""
    lines = shapely.multilinestrings(walls[:, :, :2]).buffer(2 * GAP_M, quad_segs=1) if len(walls) else None
    return [shapely.Polygon(part.exterior) for part in shapely.get_parts(lines)]


def outline(plans: Sequence[shapely.Geometry]) -> shapely.MultiPolygon:
    joined = plans[0] if len(plans) == 1 else shapely.union_all(plans)
    if len(plans) > 1 and not joined.is_empty:
        closed = joined.buffer(GAP_M, join_style="mitre").buffer(-GAP_M, join_style="mitre")
        joined = closed.simplify(GAP_M / 10)
    return as_multipolygon(joined)


def as_multipolygon(area: shapely.Geometry) -> shapely.MultiPolygon:
    valid = area if area.is_valid else shapely.make_valid(area, method="structure", keep_collapsed=False)
    return shapely.MultiPolygon([part for part in shapely.get_parts(shapely.orient_polygons(valid)) if part.area > 0])


def extrude(footprint: shapely.MultiPolygon, base: float, roof: float) -> Array:
    """Triangles of a floor, a roof and walls."""
    rings = [[shapely.get_coordinates(ring) for ring in shapely.get_rings(part)] for part in footprint.geoms]
    floor = triangulate([[np.column_stack([ring, np.full(len(ring), base)]) for ring in part] for part in rings])
    edges = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for part in rings for ring in part])
    walls = np.empty((len(edges), 6, 3))
    walls[..., :2], walls[..., 2] = edges[:, [0, 1, 1, 0, 1, 0]], (base, base, roof, base, roof, roof)
    return np.concatenate([floor.triangles, floor.triangles + np.array([0, 0, roof - base]), walls.reshape(-1, 3, 3)])
