"""A rough pose, from the patches of a look that match those of one place."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.aerial.looks import Look
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR
from urbanloc.vision.pose import Lens, RefinementOptions, estimate_absolute_pose, refine_absolute_pose

MIN_INLIERS = 12


class Guess(NamedTuple):
    rotation: Array
    center: Array
    points: Array
    """Those of the map that support it."""

    def directions(self, points: Array) -> Array:
        offsets = (points - self.center) @ self.rotation.T
        return np.asarray(offsets / np.linalg.norm(offsets, axis=1, keepdims=True))

    def agrees_with(self, other: "Guess") -> bool:
        """Whether both see this one's points in about the same part of the photo."""
        own = self.directions(self.points)
        apart = np.linalg.norm(own - other.directions(self.points), axis=1)
        return bool(np.median(apart) < 0.25 * np.linalg.norm(own.std(axis=0)))

    def mirrored(self) -> "Guess":
        """Leaning the other way over the same ground, which looks much the same through a long lens."""
        middle = self.points.mean(axis=0)
        normal, ray = np.linalg.svd(self.points - middle, full_matrices=False)[2][-1], self.directions(middle[None])[0]
        about_normal, about_ray = (2 * np.outer(axis, axis) - np.eye(3) for axis in (normal, ray))
        return Guess(
            about_ray @ self.rotation @ about_normal, middle + about_normal @ (self.center - middle), self.points
        )


def guess_pose(look: Look, features: Array, map_features: Array, points: Array) -> Guess | None:
    if len(points) < MIN_INLIERS:
        return None
    similarity = features @ map_features.T
    nearest = similarity.argmax(axis=1)
    mutual = similarity.max(axis=0)[nearest] <= similarity.max(axis=1)
    matched, pixels = points[nearest[mutual]], look.ground[mutual] * (1, -1) / look.cell
    # A look is the picture of a pinhole camera that faces straight down. Here its pixels are patches.
    lens = Lens(Camera.from_colmap("SIMPLE_PINHOLE", [1 / look.cell, 0, 0], 2, 2))
    found = estimate_absolute_pose(lens, pixels, matched, max_error_px=1.0, max_trials=1000, min_trials=200)
    if not found or (inlier_mask := found[1]).sum() < MIN_INLIERS:
        return None
    inliers = matched[inlier_mask]
    pose, _ = refine_absolute_pose(found[0], pixels[inlier_mask], inliers, np.eye(2), (1.0,) * 4, RefinementOptions())
    is_above = pose.center[2] > np.median(inliers[:, 2])
    return Guess(look.rotation @ NADIR @ pose.rotation, pose.center, inliers) if is_above else None
