"""The height of the road, which follows the cameras at the height of their mounts."""

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.model import MAX_RANGE_M, MIN_RANGE_M, UNKNOWN
from urbanloc.vision.fusion.options import GROUND


def measure_mounts(drives: Drives, on_ground: Array, radius_m: float, least: int) -> Array:
    """Return each drive's camera height over the points (P, 3) near it, or NaN if it has fewer than `least`."""
    keyframes = np.flatnonzero(drives.is_keyframe)
    view, point = groups.knn_pairs(drives.centers[keyframes, :2], on_ground[:, :2], radius_m, 8)
    drive, drop = drives.drive[keyframes[view]], drives.centers[keyframes[view], 2] - on_ground[point, 2]
    drive, drop = drive[drop > GROUND.min_mount_m], drop[drop > GROUND.min_mount_m]
    known = np.bincount(drive, minlength=drives.count) >= least
    return np.where(known, groups.quantiles(drive, drop, 0.5, drives.count), np.nan)


def road_heights(places: Array, drives: Drives, mounts: Array) -> Array:
    """Return the road's height beside each place (N, 2), from the nearest cameras whose mounts are not NaN."""
    keyframes = np.flatnonzero(drives.is_keyframe & ~np.isnan(mounts[drives.drive]))
    place, view = groups.knn_pairs(places, drives.centers[keyframes, :2], np.inf, 6)
    heights = drives.centers[keyframes[view], 2] - mounts[drives.drive[keyframes[view]]]
    return groups.quantiles(place, heights, 0.5, len(places))


def add_ground_ranges(rays: Array, drives: Drives, mounts: Array) -> None:
    """Give each ray that has a foot, and no range yet, the range at which that foot meets the road."""
    mount = mounts[drives.drive[rays["view"]]]
    rows = np.flatnonzero((rays["foot_slope"] * MAX_RANGE_M > mount) & (rays["range_sigma"] >= UNKNOWN))
    origin, slope, level = rays["origin"][rows], rays["foot_slope"][rows], np.hypot(*rays["ahead"][rows, :2].T)
    forward, distance = rays["ahead"][rows, :2] / level.clip(1e-6)[:, None], mount[rows] / slope
    for _ in range(2):
        drop = origin[:, 2] - road_heights(origin[:, :2] + forward * distance[:, None], drives, mounts)
        distance = (drop / slope).clip(MIN_RANGE_M / 2, MAX_RANGE_M)
    rays["log_range"][rows] = np.log(distance / level.clip(1e-6))
    rays["range_sigma"][rows] = np.hypot(GROUND.height_sigma_m / mount[rows], GROUND.foot_sigma_rad / slope)


def estimate_heights(objects: Hypotheses, drives: Drives, priors: Array, mounts: Array) -> tuple[Array, Array]:
    """Return each centre's height in metres over the road, and the sigma of the road's height there.

    Objects' feet stand in for the `mounts` that are NaN.
    """
    half_height = np.where(priors["flat"], 0, np.exp(objects.states[:, 3]) / 2)
    grounded = (priors["flat"] | priors["standing"]) & (objects.ray_counts >= 3) & (objects.covariances[:, 2, 2] < 0.1)
    feet = objects.positions[grounded] - half_height[grounded, None] * (0, 0, 1)
    by_feet = np.nan_to_num(measure_mounts(drives, feet, 10.0, 1), nan=GROUND.usual_mount_m)
    places = objects.positions[:, :2]
    road = road_heights(places, drives, np.where(np.isnan(mounts), by_feet, mounts))
    distance = KDTree(drives.centers[~np.isnan(mounts[drives.drive]), :2]).query(places)[0]
    sigmas = np.hypot(GROUND.height_sigma_m, GROUND.slope_sigma * distance).clip(None, GROUND.guessed_sigma_m)
    return objects.positions[:, 2] - road, sigmas
