"""Ties heights to a ground model, which is far better than GPS at them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm.georeference import settle
from urbanloc.vision.sfm.priors import Priors

Ground = Callable[[Array], Array]
"""The height of the ground under each position, or NaN."""

STEEPER_THAN = np.sin(np.radians(6))
MIN_GROUND_POINTS = 8
FROM_POINTS_M = 0.5
CAMERA_HEIGHT_M, CAMERA_HEIGHT_SIGMA_M = 2.0, 1.5


def tie_to_ground(scene: Scene, priors: Priors, ground: Ground) -> tuple[Scene, Priors]:
    """Each camera's height prior becomes the one that puts the lowest layer of its points on the ground."""
    under_cameras = ground(scene.centers)
    if np.isnan(under_cameras).all():
        return scene, priors
    sights = scene.points[scene.seen_point] - scene.centers[scene.seen_in]
    clearance = (scene.points[:, 2] - ground(scene.points))[scene.seen_point]
    low = np.flatnonzero((-sights[:, 2] > STEEPER_THAN * np.linalg.norm(sights, axis=1)) & np.isfinite(clearance))
    heights, sigmas = under_cameras + CAMERA_HEIGHT_M, np.full(len(under_cameras), CAMERA_HEIGHT_SIGMA_M)
    for image in np.flatnonzero(np.bincount(scene.seen_in[low]) >= MIN_GROUND_POINTS):
        above = clearance[low[scene.seen_in[low] == image]]
        lowest = above[np.abs(above - np.quantile(above, 0.15)) < 0.25]
        if len(lowest):
            heights[image], sigmas[image] = scene.centers[image, 2] - np.median(lowest), FROM_POINTS_M
    # Where points were found, a guessed mounting height would only pull against them.
    known = np.isfinite(heights) & (sigmas == sigmas[np.isfinite(heights)].min())
    positions, weights = priors.positions.copy(), priors.position_weights.copy()
    positions[:, 2], weights[:, 2] = np.nan_to_num(heights), known / sigmas**2
    lift = np.array([0, 0, np.median((heights - scene.centers[:, 2])[known])])
    tied = replace(priors, positions=positions, position_weights=weights)
    return settle(replace(scene, centers=scene.centers + lift, points=scene.points + lift), tied), tied
