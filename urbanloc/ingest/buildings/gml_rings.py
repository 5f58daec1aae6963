"""The corners of a GML ring: a `LinearRing`, or a `Ring` of curves. Malformed coordinates raise `ValueError`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from urbanloc.vision.arrays import Array

Element = Any
Follow = Callable[[str], Element | None]

HREF = "{http://www.w3.org/1999/xlink}href"
ARC_STEP_RAD = np.radians(4)  # As GDAL turns the arcs of footprints into lines.
_LINES = {"LinearRing", "LineString", "LineStringSegment", "GeodesicString"}
_ARCS = {"Arc", "ArcString"}
_POSITIONS = "{*}posList", "{*}pos", "{*}coordinates", "{*}X", "{*}Y", "{*}Z"


def read_ring(ring: Element, follow: Follow) -> Array:
    """Rows of x, y and z. `follow` finds the curve that a link names."""
    if ring.tag.endswith("LinearRing"):
        return _corners(ring)
    corners = np.concatenate([np.zeros((0, 3)), *_curves(ring, follow, set())])
    return np.asarray(corners[np.diff(corners, axis=0, prepend=np.nan).any(axis=1)])  # Neighbours share their ends.


def _curves(element: Element, follow: Follow, followed: set[str]) -> Iterator[Array]:
    name = str(element.tag).rpartition("}")[2]
    if name in _LINES:
        yield _corners(element)
    elif name in _ARCS:
        points = _corners(element)
        yield from (_arc(*points[start : start + 3]) for start in range(0, len(points) - 2, 2))
    elif name in ("pos", "posList", "coordinates"):
        raise ValueError("a kind of curve that is not read")
    elif link := element.get(HREF):
        if link not in followed and (target := follow(link.rpartition("#")[2])) is not None:
            followed.add(link)
            yield from _curves(target, follow, followed)
    else:
        curves = [curve for child in element for curve in _curves(child, follow, followed)]
        yield from [curve[::-1] for curve in reversed(curves)] if element.get("orientation") == "-" else curves


def _corners(line: Element) -> Array:
    positions = list(line.iter(*_POSITIONS))
    values = np.array(" ".join(each.text or "" for each in positions).replace(",", " ").split(), float)
    stated = positions[0].get("srsDimension") or line.get("srsDimension") if positions else None
    # Flat lines often leave the dimension to an ancestor. A ring shows it by closing after two numbers, and not three.
    closes_flat = (values[:3] != values[-3:]).any() and (values[:2] == values[-2:]).all()
    if stated == "2" or (not stated and (closes_flat or len(values) == 4)):
        return np.pad(values.reshape(-1, 2), ((0, 0), (0, 1)))
    return values.reshape(-1, 3)


def _arc(start: Array, middle: Array, end: Array) -> Array:
    """Points along the circle through three points."""
    u, v = middle - start, end - start
    if (area := np.linalg.norm(normal := np.cross(u, v))) <= 1e-6 * (v @ v):
        return np.array([start, middle, end])
    radial = -np.cross((u @ u) * v - (v @ v) * u, normal) / (2 * area**2)  # From the centre to the start.
    tangent = np.cross(normal / area, radial)
    sweep = np.arctan2((v + radial) @ tangent, (v + radial) @ radial) % (2 * np.pi)
    angles = np.linspace(0, sweep, int(sweep / ARC_STEP_RAD) + 2)[1:-1, None]
    return np.vstack([start, start + (np.cos(angles) - 1) * radial + np.sin(angles) * tangent, end])
