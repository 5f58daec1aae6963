"""Shapes and coordinates that cross longitude 180.

A shape there is either *unwrapped*, with longitudes that run on past 180, or *cut* into a part on each side.
"""

import numpy as np
import pyproj
import shapely
from numpy.typing import ArrayLike

from urbanloc.vision.arrays import Array

_BESIDE_DEG = 1e-9  # A tenth of a millimetre from the antimeridian, on a known side of it.


def unwrap(shape: shapely.Geometry) -> shapely.Geometry:
    """Make a shape continuous whose vertices jump between 180 and -180. Any other is returned as it is."""
    west, _, east, _ = shape.bounds
    if not (-180 <= west < -90 and 90 < east <= 180) or (abs(shapely.get_coordinates(shape)[:, 0]) < 90).any():
        return shape
    return shapely.transform(shape, lambda lon, *rest: (lon % 360, *rest), include_z=None, interleaved=False)


def cut(shape: shapely.Geometry) -> shapely.Geometry:
    """Split unwrapped polygons at the antimeridian, as RFC 7946 asks, so that all longitudes are within 180."""
    west, _, east, _ = shape.bounds
    if not (west < -180 or east > 180):
        return shape
    sides = shapely.intersection([_shifted(shape, turn) for turn in (0, -360, 360)], shapely.box(-180, -90, 180, 90))
    return shapely.MultiPolygon([part for part in shapely.get_parts(sides) if part.area > 0])


def join(area: shapely.Geometry) -> shapely.Geometry:
    """Undo `cut`. A single polygon that spans the world the long way round stays as it is."""
    west, _, east, _ = area.bounds
    if east - west <= 180:
        return area
    return shapely.union_all([_shifted(part, 360 * (part.bounds[2] < 0)) for part in shapely.get_parts(area)])


def _shifted(shape: shapely.Geometry, degrees: float) -> shapely.Geometry:
    return shapely.transform(shape, lambda lon, lat: (lon + degrees, lat), interleaved=False)


def period_of(crs: pyproj.CRS) -> float:
    """How far x jumps at the antimeridian: 360 for degrees, the equator for Web Mercator, and 0 for a local grid."""
    if crs.is_geographic:
        return float(round(2 * np.pi / crs.axis_info[0].unit_conversion_factor, 6))
    to_grid = pyproj.Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True)
    (east, half, west), _ = to_grid.transform([180 - _BESIDE_DEG, 90, _BESIDE_DEG - 180], [0, 0, 0])
    # Only in a cylindrical projection is x in proportion to the longitude.
    return float(east - west) if np.isfinite(east) and abs(2 * half - east) < 1 < east - west else 0.0


def nearest_turn(x: ArrayLike, reference: float, period: float) -> Array:
    """Move each x by whole periods to where it is nearest to the reference."""
    x = np.asarray(x, float)
    return np.asarray(x - period * np.round(np.nan_to_num(x - reference, posinf=0, neginf=0) / period)) if period else x
