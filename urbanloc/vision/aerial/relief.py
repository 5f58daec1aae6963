"""What a map with missing or wrong heights cannot know of a pose.

One photo cannot tell a tilt of the camera from a slope of the surface that it matched, nor its own height from that of
the roofs. Neither leaves a residual, so both are added to the covariance. A gimbal's tilt then resolves the first.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix, rotate_cameras
from urbanloc.vision.locating import Pose

Heights = Literal["surface", "ground", "none"]
"""What a map's heights show: buildings and trees, only the lie of the land, or nothing."""


class ReliefOptions(NamedTuple):
    height_sigma_m: float = 6.0  # Of what stands on the ground: a house of two storeys, or a tree.
    level_ratio: float = 0.75  # If so many patches fit the map's surface to a pixel, nothing much stands on it.
    slope_radii: float = 2.5  # Roofs and ground may alternate over the photo's width, which is so many RMS radii.
    terrain_slope_sigma: float = 0.03  # Of ground that is taken to be level. Most towns and fields are within 6%.
    tilt_sigma_deg: float = 2.0  # Of a stated tilt. This allows for a fixed wing, which has no gimbal.
    max_tilt_sigmas: float = 3.0  # A stated tilt that the photo contradicts by more is ignored.


OPTIONS = ReliefOptions()


def add_relief(pose: Pose, points: Array, inlier_ratio: float, heights: Heights, stated: Array | None) -> Pose:
    """Widens the covariance of a pose that was fitted to (N, 3) points, for a share `inlier_ratio` of the patches.

    `stated` is the `cam_from_world` that the photo's tags give, if they have its tilt.
    """
    if heights == "surface":
        return pose
    height_sigma = OPTIONS.height_sigma_m * max(0, 1 - inlier_ratio / OPTIONS.level_ratio)
    pose = replace(pose, is_above_ground=heights == "none")
    return add_height_errors(pose, points, height_sigma, stated, OPTIONS.terrain_slope_sigma * (heights == "none"))


def add_height_errors(
    pose: Pose, points: Array, height_sigma: float, stated: Array | None, terrain_slope_sigma: float = 0.0
) -> Pose:
    """Widens the covariance for errors of `height_sigma` metres in the points' heights, which neighbours share."""
    middle = points.mean(axis=0)
    slope_sigma = height_sigma / (OPTIONS.slope_radii * np.linalg.norm(points.std(axis=0)))
    slope_sigma = np.hypot(slope_sigma, terrain_slope_sigma)
    # The camera turns about the middle of the surface together with it, and rises with it.
    by_slope = np.vstack([np.eye(3), -cross_matrix(pose.center - middle)])[:, :2] * slope_sigma
    covariance = pose.covariance + by_slope @ by_slope.T + np.diag([0] * 5 + [height_sigma**2])
    pose = replace(pose, covariance=covariance)
    return pose if stated is None else _with_tilt(pose, stated[:, 2])


def _with_tilt(pose: Pose, up: Array) -> Pose:
    """A Kalman update by the direction of `up` in the camera's frame."""
    east, north, vertical = up @ pose.rotation
    innovation, covariance = np.array([north, -east]), pose.covariance
    precision = np.linalg.inv(covariance[:2, :2] + np.radians(OPTIONS.tilt_sigma_deg) ** 2 * np.eye(2))
    if vertical < 0 or innovation @ precision @ innovation > OPTIONS.max_tilt_sigmas**2:
        return pose
    gain = covariance[:, :2] @ precision
    step = gain @ innovation
    rotation, center = rotate_cameras(pose.rotation, step[:3]), pose.center + step[3:]
    return replace(pose, rotation=rotation, center=center, covariance=covariance - gain @ covariance[:2])
