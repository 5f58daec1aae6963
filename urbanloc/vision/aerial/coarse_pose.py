"""Estimates a coarse pose from the backbone's patches of a rectified view and of one retrieved place."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.aerial.rectification import RectifiedView
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR
from urbanloc.vision.pose import Lens, RefinementOptions, estimate_absolute_pose, refine_absolute_pose


class CoarseOptions(NamedTuple):
    min_mutual_inliers: int = 10  # Unrelated places often reach this, but seldom more.
    max_mutual_error: float = 1.0  # In patches, since a match is only known to the nearest one.
    max_error: float = 1.5  # In patches. This admits a diagonal neighbour, onto which a roof may lean.
    same_pose: float = 0.25  # Two poses are one if they see the same points within this share of their spread.


OPTIONS = CoarseOptions()


class CoarsePose(NamedTuple):
    rotation: Array  # (3, 3), `cam_from_world`.
    center: Array  # (3,), in the map's frame.
    points: Array  # (N, 3), the map's points of its inliers.

    def rays(self, points: Array) -> Array:
        """Returns the unit rays to (N, 3) points of the map, in the camera's frame."""
        offsets = (points - self.center) @ self.rotation.T
        return np.asarray(offsets / np.linalg.norm(offsets, axis=1, keepdims=True))

    def is_same_as(self, other: "CoarsePose") -> bool:
        """Whether both see this one's points in about the same part of the photo."""
        own = self.rays(self.points)
        apart = np.linalg.norm(own - other.rays(self.points), axis=1)
        return bool(np.median(apart) < OPTIONS.same_pose * np.linalg.norm(own.std(axis=0)))

    def planar_twin(self) -> "CoarsePose":
        """Returns the second solution of planar PnP, which leans the other way. A long lens hardly tells the two."""
        middle = self.points.mean(axis=0)
        normal, ray = np.linalg.svd(self.points - middle, full_matrices=False)[2][-1], self.rays(middle[None])[0]
        about_normal, about_ray = (2 * np.outer(axis, axis) - np.eye(3) for axis in (normal, ray))
        center = middle + about_normal @ (self.center - middle)
        return CoarsePose(about_ray @ self.rotation @ about_normal, center, self.points)


def estimate_coarse_pose(view: RectifiedView, features: Array, map_features: Array, points: Array) -> CoarsePose | None:
    """Solves PnP on the mutual nearest neighbours among (N, D) and (M, D) features, for the map's (M, 3) points.

    Its inliers are counted among all nearest neighbours, which sets a true place further apart from chance.
    """
    if len(points) < OPTIONS.min_mutual_inliers:
        return None
    similarity = features @ map_features.T
    nearest = similarity.argmax(axis=1)
    mutual = similarity.max(axis=0)[nearest] <= similarity.max(axis=1)
    matched, pixels = points[nearest], view.patch_centers * (1, -1) / view.patch_size
    # The view is the picture of a pinhole camera that faces straight down. Here its pixels are patches.
    lens = Lens(Camera.from_colmap("SIMPLE_PINHOLE", [1 / view.patch_size, 0, 0], 2, 2))
    found = estimate_absolute_pose(lens, pixels[mutual], matched[mutual], OPTIONS.max_mutual_error, 1000, 200)
    if not found or found[1].sum() < OPTIONS.min_mutual_inliers:
        return None
    scales = (OPTIONS.max_error,) * 4
    pose, _ = refine_absolute_pose(found[0], pixels, matched, np.eye(2), scales, RefinementOptions(loss_exponent=2))
    inliers = matched[np.linalg.norm(pose.linearize(pixels, matched)[0], axis=1) < OPTIONS.max_error]
    if len(inliers) < OPTIONS.min_mutual_inliers or pose.center[2] < np.median(inliers[:, 2]):
        return None
    return CoarsePose(view.rotation @ NADIR @ pose.rotation, pose.center, inliers)
