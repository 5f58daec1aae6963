"""Estimates each object's extent, its facing and its height above the ground."""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.hypotheses import Hypotheses

_MOUNT_M = 2.0  # A camera's height above the road, where nothing measures it.
_ASPECTS = (0.1, 0.4, 1.0)  # The ratios of depth to width that are tried.
_FACINGS = np.radians(np.arange(0, 360, 5.0))


def estimate_extents(objects: Hypotheses, rays: Array, priors: Array) -> tuple[Array, Array, Array, Array]:
    """Return width, depth and height in metres, and the azimuth of the front in radians, or NaN where unknown.

    The footprint is the ellipse that best explains the apparent width from each side, found by a grid search.
    """
    count, obj, member_rays = len(objects), objects.member_of, rays[objects.members]
    to_camera = member_rays["origin"] - objects.positions[obj]
    ranges, azimuths = np.linalg.norm(to_camera, axis=1), np.arctan2(to_camera[:, 0], to_camera[:, 1])
    height = np.where(priors["flat"], 0.0, groups.quantiles(obj, member_rays["height"] * ranges, 0.5, count))
    widths = member_rays["width"] * ranges
    weights = np.where(np.isnan(widths), 0, 1 / (1 + (ranges / 20) ** 2))
    logs = np.log(np.nan_to_num(widths, nan=1))

    cosines = np.cos(azimuths[:, None] - _FACINGS)
    # Seen only from one side, a front most likely looks at its viewers.
    behind = groups.means(obj, 1 - member_rays["side"][:, None] * cosines, np.ones(len(obj)), count)
    fits = []
    for aspect in _ASPECTS:
        scaled = logs[:, None] - np.log(cosines**2 + aspect**2 * (1 - cosines**2)) / 2
        log_width = groups.means(obj, scaled, weights, count)
        chi2 = groups.sums(obj, weights[:, None] * (scaled - np.nan_to_num(log_width)[obj]) ** 2, count) / 0.15**2
        usual = np.where(priors["faced"], _ASPECTS[0], 1.0)
        fits.append((chi2 + 6 * behind + 3 * np.abs(np.log(aspect / usual))[:, None], log_width))
    costs, log_widths = (np.concatenate(part, axis=1) for part in zip(*fits, strict=True))
    choice = costs.argmin(axis=1)
    width = np.exp(log_widths[np.arange(count), choice])
    facing = np.where(priors["faced"] & ~np.isnan(width), _FACINGS[choice % len(_FACINGS)], np.nan)
    return width, width * np.array(_ASPECTS)[choice // len(_FACINGS)], height, facing


def estimate_heights(objects: Hypotheses, rays: Array, drives: Drives, priors: Array, road: Array) -> Array:
    """Return each centre's height in metres over the ground, which objects' feet and the `road` points (P, 3) show."""
    half_height = np.where(priors["flat"], 0, np.exp(objects.states[:, 3]) / 2)
    grounded = (priors["flat"] | priors["standing"]) & (objects.ray_counts >= 3) & (objects.covariances[:, 2, 2] < 0.1)
    feet = objects.positions[grounded] - half_height[grounded, None] * (0, 0, 1)
    keyframes = np.flatnonzero(drives.is_keyframe)
    centers, drive_count = drives.centers[keyframes], drives.count

    mounts = np.full(drive_count, _MOUNT_M)
    for ground_points, radius, least in ((feet, 10.0, 1), (road, 3.0, 30)):
        view, point = groups.knn_pairs(centers[:, :2], ground_points[:, :2], radius, 8)
        drive, drop = drives.drive[keyframes[view]], centers[view, 2] - ground_points[point, 2]
        drive, drop = drive[drop > 0.5], drop[drop > 0.5]
        known = np.bincount(drive, minlength=drive_count) >= least
        mounts[known] = groups.quantiles(drive, drop, 0.5, drive_count)[known]

    obj, view = groups.knn_pairs(objects.positions[:, :2], centers[:, :2], np.inf, 6)
    ground = centers[view, 2] - mounts[drives.drive[keyframes[view]]]
    return np.asarray(objects.positions[:, 2] - groups.quantiles(obj, ground, 0.5, len(objects)))
