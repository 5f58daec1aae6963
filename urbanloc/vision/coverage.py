"""Which ground was looked at well enough for an object on it to be found."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

CELL_M = 2.0
SIGHT_M = 35.0
STREET_M = 15.0
"""What lies further than this from every camera is probably behind a wall."""
MIN_VIEWS = 3
BELOW_CAMERA_M = 1.0


class View(NamedTuple):
    camera: Camera
    rotation: Array
    x: float
    y: float
    seconds: float


def last_looks(views: Iterable[View], size_m: float) -> Array:
    """For the cells of a square with a corner at the origin, indexed [x, y]: the time of the latest view, or NaN."""
    centers = np.arange(CELL_M / 2, size_m, CELL_M)
    shape = len(centers), len(centers)
    counts, latest, in_street = np.zeros(shape, int), np.full(shape, -np.inf), np.zeros(shape, bool)
    for view in views:
        window = tuple(slice(*np.searchsorted(centers, (at - SIGHT_M, at + SIGHT_M))) for at in (view.x, view.y))
        east, north = np.meshgrid(centers[window[0]] - view.x, centers[window[1]] - view.y, indexing="ij")
        if not east.size:
            continue
        distance = np.hypot(east, north)
        points = np.stack([east, north, np.full(east.shape, -BELOW_CAMERA_M)], axis=-1) @ view.rotation.T
        seen = view.camera.sees(view.camera.pixels(points)).reshape(east.shape) & (distance <= SIGHT_M)
        counts[window] += seen
        latest[window] = np.maximum(latest[window], np.where(seen, view.seconds, -np.inf))
        in_street[window] |= distance <= STREET_M
    return np.where(in_street & (counts >= MIN_VIEWS), latest, np.nan)
