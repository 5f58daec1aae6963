"""Where a raster's pixels lie in its own CRS: by its geotransform, or by ground control points."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyproj
import rasterio
from numpy.typing import ArrayLike
from rasterio.io import DatasetReader

from urbanloc.errors import InputError
from urbanloc.geo.antimeridian import nearest_turn, period_of
from urbanloc.vision.arrays import Array

Mapping = Callable[[ArrayLike, ArrayLike], tuple[Array, Array]]


class PixelMap(NamedTuple):
    to_crs: Mapping
    """From columns and rows."""
    to_pixels: Mapping
    crs: pyproj.CRS | None
    residual_px: float = 0.0
    """The most by which a control point departs from the best affine transform."""


def pixel_map(dataset: DatasetReader) -> PixelMap:
    if not dataset.transform.is_identity and abs(dataset.transform.determinant) > 0:
        return PixelMap(partial(applied, dataset.transform), partial(applied, ~dataset.transform), _parse(dataset.crs))
    points, stated = dataset.gcps
    if not points:
        raise InputError("it has no georeference. Put its world file beside it, or rectify it to a GeoTIFF.")
    pixels, places = np.hsplit(np.unique([(point.col, point.row, point.x, point.y) for point in points], axis=0), 2)
    if (crs := _parse(stated)) and (crs.is_geographic or crs.is_projected):
        places[:, 0] = nearest_turn(places[:, 0], places[0, 0], period_of(crs))
    if len(pixels) == 2:  # Two opposite corners stand for a north-up image, as they do in GDAL.
        pixels, places = (np.vstack([pair, pair.diagonal()]) for pair in (pixels, places))
    if not all(map(_spans_a_plane, (pixels, places))):
        raise InputError("its control points lie on one line, or two of them share a place. Georeference it again.")
    design = np.column_stack([places - places.mean(axis=0), np.ones(len(places))])
    residuals = design @ np.linalg.lstsq(design, pixels)[0] - pixels
    return PixelMap(_spline(pixels, places), _spline(places, pixels), crs, float(np.hypot(*residuals.T).max()))


def applied(transform: rasterio.Affine, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    a, b, c, d, e, f = transform[:6]
    return a * np.asarray(x) + b * np.asarray(y) + c, d * np.asarray(x) + e * np.asarray(y) + f


def _parse(crs: rasterio.CRS | None) -> pyproj.CRS | None:
    return pyproj.CRS(crs.to_wkt(version="WKT2_2019")) if crs else None


def _spans_a_plane(points: Array) -> bool:
    if not np.isfinite(points).all() or len(np.unique(points, axis=0)) < len(points):
        return False
    return bool(np.linalg.matrix_rank(points - points[0], rtol=1e-6) == 2)


def _spline(sources: Array, targets: Array) -> Mapping:
    """A thin plate spline passes through every point, and is the affine transform where one fits them all."""
    from scipy.interpolate import RBFInterpolator

    origin, scale = sources.mean(axis=0), np.ptp(sources, axis=0).max()
    spline = RBFInterpolator((sources - origin) / scale, targets - targets[0])

    def mapping(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        at = np.stack(np.broadcast_arrays(x, y), axis=-1)
        mapped = (spline((at.reshape(-1, 2) - origin) / scale) + targets[0]).reshape(at.shape)
        return mapped[..., 0], mapped[..., 1]

    return mapping
