"""The way from one file's coordinates to a region's frame and height reference."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyproj
from numpy.typing import ArrayLike

from urbanloc.errors import InputError
from urbanloc.geo.antimeridian import nearest_turn
from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class Placement:
    """Made of PROJ pipelines, so every worker applies the very same operations. Easting or longitude comes first."""

    crs: str
    """The file's horizontal CRS."""
    horizontal: str
    unit: float = 1.0
    """Metres in the file's unit of height."""
    vertical: tuple[str, ...] = ()
    offset: float = 0.0
    note: str | None = None
    """How heights are converted, in words."""
    geoid: str | None = None
    """The path of the user's own grid, whose step follows those of `vertical`."""
    geoid_sign: int = 1
    period: float = 0.0
    """How far the file's x jumps at the antimeridian."""
    middle_x: float = 0.0
    """Amid the file's data, which tells on which side of such a jump it counts its x."""

    def to_region(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        east, north = pipeline(self.horizontal).transform(np.asarray(x, float), np.asarray(y, float))
        return np.asarray(east), np.asarray(north)

    def from_region(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        a, b = pipeline(self.horizontal).transform(np.asarray(x, float), np.asarray(y, float), direction="INVERSE")
        return nearest_turn(a, self.middle_x, self.period), np.asarray(b)

    def heights(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Array:
        """Metres in the region's reference, from the file's coordinates. Infinite beyond the edge of a geoid grid."""
        x, y, metres = (np.array(axis, float) for axis in np.broadcast_arrays(x, y, np.multiply(z, self.unit)))
        for step in (*self.vertical, *([_geoid_step(self.geoid, self.geoid_sign)] if self.geoid else [])):
            x, y, metres = pipeline(step).transform(x, y, metres)
        return np.asarray(metres + self.offset)

    def points(self, xyz: Array) -> Array:
        """Rows of x, y and z in the region, from rows in the file's coordinates."""
        x, y, z = xyz.T
        return np.column_stack([*self.to_region(x, y), self.heights(x, y, z)])


def _geoid_step(grid: str, sign: int) -> str:
    quoted = grid.replace('"', '""')
    return (
        "+proj=pipeline +step +proj=unitconvert +xy_in=deg +xy_out=rad "
        f'+step +proj=vgridshift +grids="{quoted}" +multiplier={sign} '
        "+step +proj=unitconvert +xy_in=rad +xy_out=deg"
    )


@lru_cache(64)
def pipeline(definition: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_pipeline(definition)


@lru_cache(64)
def transformer(source: pyproj.CRS, target: pyproj.CRS) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise InputError(f"there is no way from the CRS {source.name} to {target.name}. Give another --crs.") from None


def operation_at(source: pyproj.CRS, target: pyproj.CRS, x: float, y: float) -> pyproj.Transformer:
    """The one operation that PROJ picks at this place, of the several that a pair of datums may have."""
    chooser = transformer(source, target)
    if "unavailable" not in chooser.definition:
        return chooser
    if not np.isfinite(chooser.transform(x, y)).all():
        raise InputError(f"{target.name} cannot hold the place {x:.10g}, {y:.10g} of {source.name}.")
    return chooser.get_last_used_operation()
