"""A region's metric frame: x along grid east, y along grid north, z up. See docs/coordinates.md."""

from functools import cache

import numpy as np
import pyproj
import shapely
from numpy.typing import ArrayLike

from urbanloc.errors import InputError
from urbanloc.geo import antimeridian, attitude
from urbanloc.vision.arrays import Array

MAX_SCALE_ERROR = 0.01


def parse_crs(text: str) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(text.strip())
    except pyproj.exceptions.CRSError:
        raise InputError(f"{text!r} is not a known CRS. Give an EPSG code such as EPSG:25832, or WKT.") from None


def crs_name(crs: pyproj.CRS) -> str:
    """An authority's code where one means exactly this CRS, else WKT."""
    authority = crs.to_authority(min_confidence=100)
    return ":".join(authority) if authority else crs.to_wkt()


def utm_crs(lon: float, lat: float) -> str:
    return f"EPSG:{(32600 if lat >= 0 else 32700) + int((lon + 180) // 6) % 60 + 1}"


class Frame:
    """Converts positions and attitudes between WGS 84 and a projected CRS. Heights pass through."""

    def __init__(self, crs: str) -> None:
        self.crs = parse_crs(crs).to_2d()
        if not self.crs.is_projected or self.crs.axis_info[0].unit_conversion_factor != 1:
            raise InputError(f"A region needs a projected CRS in metres, such as its UTM zone, not {self.crs.name}.")
        self._transformer = pyproj.Transformer.from_crs(4326, self.crs, always_xy=True)
        self._ellipsoid = pyproj.Geod(ellps="WGS84")

    def from_lonlat(self, lon: ArrayLike, lat: ArrayLike) -> tuple[Array, Array]:
        return self._transform(lon, lat, "FORWARD")

    def to_lonlat(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        return self._transform(x, y, "INVERSE")

    def outline(self, shape: shapely.Geometry) -> shapely.Geometry:
        """A shape of the frame in longitude and latitude. Across the antimeridian, its longitudes run on past 180."""
        return antimeridian.unwrap(shapely.transform(shape, self.to_lonlat, interleaved=False))

    def _transform(self, first: ArrayLike, second: ArrayLike, direction: str) -> tuple[Array, Array]:
        a, b = self._transformer.transform(np.asarray(first, float), np.asarray(second, float), direction=direction)
        return np.asarray(a), np.asarray(b)

    def _metre_toward(self, azimuth: float, lon: ArrayLike, lat: ArrayLike) -> Array:
        """The grid vector, as a complex number, of one metre on the ground."""
        lon, lat = np.asarray(lon, float), np.asarray(lat, float)
        ahead = self._ellipsoid.fwd(lon, lat, np.full(lon.shape, azimuth), np.ones(lon.shape))[:2]
        (x, y), (ahead_x, ahead_y) = self.from_lonlat(lon, lat), self.from_lonlat(*ahead)
        with np.errstate(invalid="ignore"):
            return np.asarray(ahead_x - x + 1j * (ahead_y - y))

    def north(self, lon: ArrayLike, lat: ArrayLike) -> Array:
        """The grid azimuth of true north, in degrees: add it to a true heading to get a grid heading."""
        step = self._metre_toward(0, lon, lat)
        return np.asarray(np.degrees(np.arctan2(step.real, step.imag)))

    def is_true_to_scale(self, lon: ArrayLike, lat: ArrayLike) -> Array:
        """Whether a grid metre is a metre on the ground at each place, with east on the right of north."""
        north, east = self._metre_toward(0, lon, lat), self._metre_toward(90, lon, lat)
        with np.errstate(invalid="ignore"):
            return np.asarray((abs(abs(north) - 1) < MAX_SCALE_ERROR) & (abs(east * 1j - north) < MAX_SCALE_ERROR))

    def rotations(self, lon: ArrayLike, lat: ArrayLike, attitudes: ArrayLike) -> Array:
        """`cam_from_world` matrices from rows of true heading, pitch and roll in degrees."""
        angles = np.array(attitudes, float).reshape(-1, 3)
        angles[:, 0] += self.north(lon, lat)
        return attitude.to_rotations(angles)

    def attitudes(self, lon: ArrayLike, lat: ArrayLike, rotations: Array) -> Array:
        """Rows of true heading, pitch and roll in degrees from `cam_from_world` matrices."""
        angles = attitude.from_rotations(rotations)
        angles[:, 0] = (angles[:, 0] - self.north(lon, lat)) % 360
        return angles


@cache
def frame_of(crs: str) -> Frame:
    return Frame(crs)
