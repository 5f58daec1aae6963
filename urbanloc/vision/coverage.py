"""Which ground was looked at well enough for an object on it to be found."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

CELL_M = 2.0  # The resolution of the result.
SIGHT_M = 35.0  # A view counts for the ground in its field of view out to this range.
STREET_M = 15.0  # What lies further than this from every camera is probably behind a wall.
MIN_VIEWS = 3  # Fewer views seldom triangulate an object.
BEARINGS = 180  # The field of view is tested at this many azimuths.


class View(NamedTuple):
    camera: Camera
    rotation: Array
    x: float
    y: float
    seconds: float


def compute_last_seen(views: Iterable[View], size_m: float) -> Array:
    """Return the time of each cell's latest view, or NaN, indexed [x, y] from the origin to `size_m`."""
    cells, reach = round(size_m / CELL_M), int(SIGHT_M / CELL_M)
    east, north = CELL_M * np.mgrid[-reach : reach + 1, -reach : reach + 1]
    bearing_of = np.round(np.arctan2(north, east) / math.tau * BEARINGS).astype(int) % BEARINGS
    in_sight, is_near = (np.hypot(east, north) <= limit for limit in (SIGHT_M, STREET_M))
    angles = np.arange(BEARINGS) * math.tau / BEARINGS
    horizon = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(BEARINGS)])
    shape = (cells + 4 * reach,) * 2  # With room for the whole surroundings of any camera that sees into the square.
    counts, latest, in_street = np.zeros(shape, int), np.full(shape, -np.inf), np.zeros(shape, bool)
    for view in views:
        corner = [math.floor(place / CELL_M) + reach for place in (view.x, view.y)]
        if min(corner) >= 0 and max(corner) < cells + 2 * reach:
            window = tuple(slice(start, start + 2 * reach + 1) for start in corner)
            seen = view.camera.sees(view.camera.pixels(horizon @ view.rotation.T))[bearing_of] & in_sight
            counts[window] += seen
            np.maximum(latest[window], view.seconds, out=latest[window], where=seen)
            in_street[window] |= is_near
    square = (slice(2 * reach, -2 * reach),) * 2
    return np.where(in_street & (counts >= MIN_VIEWS), latest, np.nan)[square]
