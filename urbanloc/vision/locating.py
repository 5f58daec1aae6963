"""What every way of localizing a photo is given and gives back, in the map's metric frame."""

from dataclasses import dataclass

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.priors import SENSORS

NADIR = np.diag([1.0, -1.0, -1.0])  # `cam_from_world` of a camera that faces straight down, with north up.


@dataclass(frozen=True)
class Prior:
    """What sensors or the user claim. Any of it may be missing, and any of it may be false."""

    xy: tuple[float, float] | None = None
    z: float | None = None
    rotation: Array | None = None  # `cam_from_world`, if the pitch is known. With no heading it faces north.
    accuracy_m: float | None = None  # One sigma of the position, if it is stated.
    accuracy_deg: float | None = None  # One sigma of the heading, if it is stated; 180 if there is no heading.
    heading_deg: float | None = None  # Clockwise from the grid's north, whether or not the pitch is known.

    @property
    def search_sigma_m(self) -> float:
        return self.accuracy_m or SENSORS.gnss_search_ratio * SENSORS.gnss_m


@dataclass(frozen=True)
class Pose:
    rotation: Array  # (3, 3), `cam_from_world`.
    center: Array
    covariance: Array  # (6, 6), of a rotation vector in radians and then the centre in metres, in the world's frame.
    camera: Camera | None = None  # The lens, if it was estimated too.
    buildings: tuple[int, ...] = ()  # The ids of those that were recognized, the best seen first.
    matched: tuple[Array, Array] | None = None  # For a street photo, its inlier points and the building of each.
    is_above_ground: bool = False  # Whether the map has no heights, so that the centre's is over the ground.


class Refusal(Exception):
    """The photo's pose cannot be told. The message says why, in lower case."""
