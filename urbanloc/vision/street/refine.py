"""Turns a coarse pose into a precise one, on all the points that can be seen from about there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.matching import RATIO
from urbanloc.vision.pose import PoseEstimate, RefinementOptions, refine_absolute_pose
from urbanloc.vision.street.landmarks import Points
from urbanloc.vision.street.photo import Photo
from urbanloc.vision.street.recognition import Tile

COVISIBLE = 14
"""References, in the tile where the pose was found."""
NEXT_DOOR, NEXT_DOOR_M = 4, 15.0
"""References in each other tile, and how near they must be."""
MIN_MATCHES = 6
SAME_POSE_M = 1.5
ALIKE = 0.5
"""A point is expected if its parallax is under this, or no more than that of most points that did match."""
INLIER_SIGMAS = 3.0
_SCALES = ((6.0, 3.0, 2.0), (2.0, 1.5), (1.5, 1.0, 1.0))
"""Of each round, which chooses its matches by the pose of the last."""


class CoarsePose(NamedTuple):
    """A pose from RANSAC, and its inliers among the points of a tile."""

    estimate: PoseEstimate
    tile: Tile
    coarse_inliers: Array


@dataclass(frozen=True)
class Registration:
    photo: Photo
    estimate: PoseEstimate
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

    def distance_to(self, other: "Registration") -> float:
        return float(np.linalg.norm(other.estimate.center - self.estimate.center))


class _InView(NamedTuple):
    points: Points
    pixels: Array
    parallax: Array
    """How far the camera is from the nearest reference that saw each point, as a share of the point's distance."""


def refine_pose(photo: Photo, keypoints: Array, coarse: CoarsePose, tiles: Sequence[Tile]) -> Registration | None:
    """A keypoint may take any of its few nearest points that the pose bears out, so repeated windows count here.

    Unlike a search around each point's pixel, that finds next to nothing for a false pose.
    """
    start, tile, coarse_inliers = coarse
    votes = tile.landmarks.votes(coarse_inliers)
    references = np.argsort(-votes, kind="stable")[: min(COVISIBLE, np.count_nonzero(votes))]
    views = [(tile, references), *((other, _next_door(other, start.center)) for other in tiles if other is not tile)]
    parts = [_in_view(start, each, chosen) for each, chosen in views if len(chosen)]
    if len(points := Points.joined([part.points for part in parts])) < MIN_MATCHES:
        return None
    near, estimate = photo.neighbours(keypoints, points), start
    rows, ranks = np.nonzero(near.plausible)
    keypoints, found, distances = near.keypoints[rows], near.points[rows, ranks], near.distances[rows, ranks]
    for slack, scales in zip((3, 1.5, 1), _SCALES, strict=True):
        inliers = _inliers(photo, estimate, photo.pixels[keypoints], points, found, slack * INLIER_SIGMAS)
        inliers = inliers[np.argsort(distances[inliers], kind="stable")]
        for side in (keypoints, found):
            inliers = inliers[np.sort(np.unique(side[inliers], return_index=True)[1])]
        if len(inliers) < MIN_MATCHES:
            return None
        matched = keypoints[inliers], points[found[inliers]]
        pixels, xyz = photo.pixels[matched[0]], matched[1].xyz
        whiteners = _whiten(photo, estimate, pixels, matched[1])[0]
        estimate, covariance = refine_absolute_pose(estimate, pixels, xyz, whiteners, scales, RefinementOptions())
    parallax = np.concatenate([part.parallax for part in parts])
    is_expected = parallax <= max(ALIKE, np.quantile(parallax[found[inliers]], 0.9))
    expected = np.vstack([part.pixels for part in parts])[is_expected]
    distinct = np.intersect1d(matched[0][ranks[inliers] == 0], near.distinct(RATIO).keypoints)
    return Registration(photo, estimate, covariance, *matched, distances[inliers], distinct, expected, tile, references)


def _inliers(photo: Photo, pose: PoseEstimate, pixels: Array, points: Points, matched: Array, sigmas: float) -> Array:
    """The matches within so many sigmas. A very uncertain point proves nothing, so the angle has a limit too."""
    offsets = (points.xyz[matched] - pose.center) @ pose.rotation.T
    angles = np.linalg.norm(offsets / np.linalg.norm(offsets, axis=1, keepdims=True) - pose.camera.rays(pixels), axis=1)
    near = np.flatnonzero(angles * pose.camera.focal < (sigmas + INLIER_SIGMAS) * photo.noise_px)
    residuals = _whiten(photo, pose, pixels[near], points[matched[near]])[1]
    return np.asarray(near[np.linalg.norm(residuals, axis=1) < sigmas])


def _whiten(photo: Photo, pose: PoseEstimate, pixels: Array, points: Points) -> tuple[Array, Array]:
    """Matrices from pixels to sigmas, for the noise of both keypoint and point, and the residuals in sigmas."""
    residuals, jacobian = pose.linearize(pixels, points.xyz)
    by_point, by_keypoint = jacobian[..., 3:6] @ points.doubts, jacobian[..., :3] * photo.noise_px / pose.camera.focal
    roots = np.dstack([by_point, by_keypoint])
    (xx, xy), (_, yy) = np.einsum("nik,njk->ijn", roots, roots) + 1e-6 * np.eye(2)[..., None]
    # This is the inverse of the covariance's Cholesky factor, spelled out since LAPACK is slow on many small matrices.
    whiteners = np.array([[xx**-0.5, 0 * xx], (-xy / xx, xx / xx) / np.sqrt(yy - xy**2 / xx)]).transpose(2, 0, 1)
    return whiteners, np.einsum("nij,nj->ni", whiteners, residuals)


def _next_door(tile: Tile, center: Array) -> Array:
    distances = np.linalg.norm(tile.recognizer.centers - center, axis=1)
    return np.argsort(distances)[: min(NEXT_DOOR, np.count_nonzero(distances < NEXT_DOOR_M))]


def _in_view(estimate: PoseEstimate, tile: Tile, references: Array) -> _InView:
    points, camera = tile.landmarks.points, estimate.camera
    gaps = tile.landmarks.nearest_views(references, estimate.center)
    seen = np.flatnonzero(np.isfinite(gaps))
    pixels = camera.pixels((points.xyz[seen] - estimate.center) @ estimate.rotation.T)
    seen, pixels = seen[camera.sees(pixels)], pixels[camera.sees(pixels)]
    ranges = np.linalg.norm(points.xyz[seen] - estimate.center, axis=1).clip(1e-3)
    return _InView(points[seen], pixels, gaps[seen] / ranges)
