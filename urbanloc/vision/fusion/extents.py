"""Estimates each object's extent, its facing and its height above the ground."""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.hypotheses import Hypotheses

_ASPECTS = (0.1, 0.4, 1.0)  # The ratios of depth to width that are tried.
_INDEPENDENT_VIEWS = 8.0  # A detector repeats its errors, so more boxes than this weigh no more.
_UNSEEN_LOG_WIDTH = 0.3  # An object is hardly wider than this beyond its boxes, or it would be seen almost edge on.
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
    weights /= (groups.sums(obj, weights, count) / _INDEPENDENT_VIEWS).clip(1)[obj]
    logs = np.log(np.nan_to_num(widths, nan=1))
    widest = np.log(groups.quantiles(obj, widths, 0.8, count))[:, None]

    cosines = np.cos(azimuths[:, None] - _FACINGS)
    # Seen only from one side, a front most likely looks at its viewers.
    behind = groups.means(obj, 1 - member_rays["side"][:, None] * cosines, np.ones(len(obj)), count)
    fits = []
    for aspect in _ASPECTS:
        scaled = logs[:, None] - np.log(cosines**2 + aspect**2 * (1 - cosines**2)) / 2
        log_width = groups.means(obj, scaled, weights, count)
        chi2 = groups.sums(obj, weights[:, None] * (scaled - np.nan_to_num(log_width)[obj]) ** 2, count) / 0.15**2
        chi2 += np.nan_to_num((log_width - widest - _UNSEEN_LOG_WIDTH).clip(0) / 0.1) ** 2
        usual = np.where(priors["faced"], _ASPECTS[0], 1.0)
        fits.append((chi2 + 6 * behind + 3 * np.abs(np.log(aspect / usual))[:, None], log_width))
    costs, log_widths = (np.concatenate(part, axis=1) for part in zip(*fits, strict=True))
    choice = costs.argmin(axis=1)
    width = np.exp(log_widths[np.arange(count), choice])
    has_front = priors["faced"] & (groups.sums(obj, member_rays["side"] != 0, count) > 0)
    facing = np.where(has_front & ~np.isnan(width), _FACINGS[choice % len(_FACINGS)], np.nan)
    return width, width * np.array(_ASPECTS)[choice // len(_FACINGS)], height, facing
