"""Turns a rough pose into a precise one, on all the points that can be seen from about there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.matching import RATIO
from urbanloc.vision.street.landmarks import Points
from urbanloc.vision.street.photo import Photo
from urbanloc.vision.street.pose import AGREES, Estimate, adjusted
from urbanloc.vision.street.recognition import Tile

COVISIBLE = 14
"""References, in the tile where the pose was found."""
NEXT_DOOR, NEXT_DOOR_M = 4, 15.0
"""References in each other tile, and how near they must be."""
MIN_MATCHES = 6
SAME_POSE_M = 1.5
ALIKE = 0.5
"""A point is expected if its parallax is under this, or no more than that of most points that did match."""
_SCALES = ((6.0, 3.0, 2.0), (2.0, 1.5), (1.5, 1.0, 1.0))
"""Of each round, which chooses its matches by the pose of the last."""


class Sketch(NamedTuple):
    """A rough pose, and the points of a tile that agree with it."""

    estimate: Estimate
    tile: Tile
    seeds: Array


@dataclass(frozen=True)
class Fix:
    photo: Photo
    estimate: Estimate
    covariance: Array
    """Relative to the map."""
    keypoints: Array
    points: Points
    distances: Array
    """The matches that agree with it, and how far apart their descriptors are."""
    distinct: Array
    """The keypoints whose matches would have been made without the pose. Chance gives next to none."""
    expected: Array
    """The pixels of the points that should have matched, unless something hides them."""
    tile: Tile
    references: Array
    """Those that see the most of it, in that order."""

    @cached_property
    def support(self) -> int:
        """Matches at one spot count once: SIFT repeats a corner at several scales and angles."""
        return len(np.unique(self.photo.pixels[self.keypoints] // 4 @ (1, 2**16)))

    def distance_to(self, other: "Fix") -> float:
        return float(np.linalg.norm(other.estimate.center - self.estimate.center))


class _InView(NamedTuple):
    points: Points
    pixels: Array
    parallax: Array
    """How far the camera is from the nearest reference that saw each point, as a share of the point's distance."""


def refined(photo: Photo, keypoints: Array, sketch: Sketch, tiles: Sequence[Tile]) -> Fix | None:
    """A keypoint may take any of its few nearest points that the pose bears out, so repeated windows count here.

    Unlike a search around each point's pixel, that finds next to nothing for a false pose.
    """
    start, tile, seeds = sketch
    votes = tile.landmarks.votes(seeds)
    references = np.argsort(-votes, kind="stable")[: min(COVISIBLE, np.count_nonzero(votes))]
    views = [(tile, references), *((other, _next_door(other, start.center)) for other in tiles if other is not tile)]
    parts = [_in_view(start, each, chosen) for each, chosen in views if len(chosen)]
    if len(points := Points.joined([part.points for part in parts])) < MIN_MATCHES:
        return None
    near, estimate = photo.neighbours(keypoints, points), start
    rows, ranks = np.nonzero(near.plausible)
    keypoints, found, distances = near.keypoints[rows], near.points[rows, ranks], near.distances[rows, ranks]
    for slack, scales in zip((3, 1.5, 1), _SCALES, strict=True):
        agreeing = np.flatnonzero(estimate.agrees(photo.pixels[keypoints], points, found, slack * AGREES))
        agreeing = agreeing[np.argsort(distances[agreeing], kind="stable")]
        for side in (keypoints, found):
            agreeing = agreeing[np.sort(np.unique(side[agreeing], return_index=True)[1])]
        if len(agreeing) < MIN_MATCHES:
            return None
        matched = keypoints[agreeing], points[found[agreeing]]
        estimate, covariance = adjusted(estimate, photo.pixels[matched[0]], matched[1], scales)
    parallax = np.concatenate([part.parallax for part in parts])
    is_expected = parallax <= max(ALIKE, np.quantile(parallax[found[agreeing]], 0.9))
    expected = np.vstack([part.pixels for part in parts])[is_expected]
    distinct = np.intersect1d(matched[0][ranks[agreeing] == 0], near.distinct(RATIO).keypoints)
    return Fix(photo, estimate, covariance, *matched, distances[agreeing], distinct, expected, tile, references)


def _next_door(tile: Tile, center: Array) -> Array:
    distances = np.linalg.norm(tile.recognizer.centers - center, axis=1)
    return np.argsort(distances)[: min(NEXT_DOOR, np.count_nonzero(distances < NEXT_DOOR_M))]


def _in_view(estimate: Estimate, tile: Tile, references: Array) -> _InView:
    points, camera = tile.landmarks.points, estimate.camera
    gaps = tile.landmarks.nearest_views(references, estimate.center)
    seen = np.flatnonzero(np.isfinite(gaps))
    pixels = camera.pixels(estimate.directions(points.xyz[seen]))
    seen, pixels = seen[camera.sees(pixels)], pixels[camera.sees(pixels)]
    ranges = np.linalg.norm(points.xyz[seen] - estimate.center, axis=1).clip(1e-3)
    return _InView(points[seen], pixels, gaps[seen] / ranges)
