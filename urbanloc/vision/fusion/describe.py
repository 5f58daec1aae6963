"""A thing's extent, its facing and its height above the ground."""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.things import Things

_MOUNT_M = 2.0
_THINNESS = (0.1, 0.4, 1.0)
"""The ratios of depth to width that are tried."""
_FACINGS = np.radians(np.arange(0, 360, 5.0))


def extents(things: Things, rays: Array, shapes: Array) -> tuple[Array, Array, Array, Array]:
    """Width, depth and height in metres, and the azimuth of the front in radians. NaN where unknown.

    The footprint is the ellipse that best explains how wide the thing looks from each side.
    """
    count, thing, own = len(things), things.thing, rays[things.members]
    sights = own["origin"] - things.positions[thing]
    ranges, azimuths = np.linalg.norm(sights, axis=1), np.arctan2(sights[:, 0], sights[:, 1])
    height = np.where(shapes["flat"], 0.0, groups.quantiles(thing, own["height"] * ranges, 0.5, count))
    widths = own["width"] * ranges
    weights = np.where(np.isnan(widths), 0, 1 / (1 + (ranges / 20) ** 2))
    logs = np.log(np.nan_to_num(widths, nan=1))

    cosines = np.cos(azimuths[:, None] - _FACINGS)
    # Seen only from one side, a front most likely looks at its viewers.
    behind = groups.means(thing, 1 - own["side"][:, None] * cosines, np.ones(len(thing)), count)
    fits = []
    for thinness in _THINNESS:
        scaled = logs[:, None] - np.log(cosines**2 + thinness**2 * (1 - cosines**2)) / 2
        log_width = groups.means(thing, scaled, weights, count)
        misfit = groups.sums(thing, weights[:, None] * (scaled - np.nan_to_num(log_width)[thing]) ** 2, count) / 0.15**2
        usual = np.where(shapes["faced"], _THINNESS[0], 1.0)
        fits.append((misfit + 6 * behind + 3 * np.abs(np.log(thinness / usual))[:, None], log_width))
    costs, log_widths = (np.concatenate(part, axis=1) for part in zip(*fits, strict=True))
    choice = costs.argmin(axis=1)
    width = np.exp(log_widths[np.arange(count), choice])
    facing = np.where(shapes["faced"] & ~np.isnan(width), _FACINGS[choice % len(_FACINGS)], np.nan)
    return width, width * np.array(_THINNESS)[choice // len(_FACINGS)], height, facing


def above_ground(things: Things, rays: Array, drives: Drives, shapes: Array, road: Array) -> Array:
    """The height of each centre. The ground is under the cameras, by as much as feet, drains and `road` points show."""
    half_height = np.where(shapes["flat"], 0, np.exp(things.states[:, 3]) / 2)
    grounded = (shapes["flat"] | shapes["standing"]) & (things.sizes >= 3) & (things.covariances[:, 2, 2] < 0.1)
    feet = things.positions[grounded] - half_height[grounded, None] * (0, 0, 1)
    key = np.flatnonzero(drives.key)
    centers, drive_count = drives.centers[key], drives.count

    mounts = np.full(drive_count, _MOUNT_M)
    for marks, radius, least in ((feet, 10.0, 1), (road, 3.0, 30)):
        view, mark = groups.near(centers[:, :2], marks[:, :2], radius, 8)
        drive, drop = drives.drive[key[view]], centers[view, 2] - marks[mark, 2]
        drive, drop = drive[drop > 0.5], drop[drop > 0.5]
        known = np.bincount(drive, minlength=drive_count) >= least
        mounts[known] = groups.quantiles(drive, drop, 0.5, drive_count)[known]

    thing, view = groups.near(things.positions[:, :2], centers[:, :2], np.inf, 6)
    ground = centers[view, 2] - mounts[drives.drive[key[view]]]
    return np.asarray(things.positions[:, 2] - groups.quantiles(thing, ground, 0.5, len(things)))
