"""What fusion is given: posed views, their detections, and the 3D points that they observe."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera


@dataclass(frozen=True)
class Views:
    """Posed images, each sequence's in the order of capture. Errors are one sigma along one axis."""

    cameras: Sequence[Camera]
    camera: Array  # Each view's index into `cameras`.
    rotations: Array  # `cam_from_world` (V, 3, 3).
    centers: Array  # Metres in the map's frame (V, 3). The height is NaN where it is unknown.
    sequence: Array  # It is equal for views whose poses come from one device and one method.
    seconds: Array  # The time of capture, or NaN.
    jitter_m: Array  # The error of position that is the view's own.
    drift_m: Array  # The error of position that it shares with the views just before and after it.
    heading_rad: Array
    tilt_rad: Array
    rigid: Array  # It was bundle-adjusted with the other sequences there, and so shares their drift.
    searched_for: Sequence[Collection[str]]  # Only for these classes does the lack of a detection count.

    def by_camera(self, views: Array) -> Iterator[tuple[Camera, Array]]:
        """Yield each camera, with the indices into `views` that use it."""
        cameras = self.camera[views]
        order = np.argsort(cameras, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(cameras[order])) + 1):
            if len(places):
                yield self.cameras[cameras[places[0]]], places


@dataclass(frozen=True)
class Detections:
    view: Array
    classes: Array
    labels: Array
    vague: Array  # The label says no more than the class, and so contradicts no other.
    from_behind: Array  # The label says that this is the object's back.
    scores: Array  # They are NaN where the source gives none.
    boxes: Array  # Left, top, right, bottom (D, 4) in image fractions. Right exceeds 1 across a panorama's seam.
    outlines: Sequence[Sequence[float] | None]  # x, y, x, y... in the same fractions, where there is a mask.


@dataclass(frozen=True)
class SecondLooks:
    """What a classifier made of a few detections' crops."""

    detection: Array = field(default_factory=lambda: np.zeros(0, int))  # Indices (N,) into `Detections`.
    classes: Array = field(default_factory=lambda: np.zeros(0, str))  # The names (K,) that it was offered.
    log_odds: Array = field(default_factory=lambda: np.zeros((0, 0)))  # Each class's (N, K) against its distractors.


@dataclass(frozen=True)
class Points:
    """One row for each observation of a 3D point."""

    view: Array = field(default_factory=lambda: np.zeros(0, int))
    pixels: Array = field(default_factory=lambda: np.zeros((0, 2)))
    positions: Array = field(default_factory=lambda: np.zeros((0, 3)))
