"""Georeferences a reconstruction: upright, to scale, on its GPS fixes, and on a ground model if there is one."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.priors import OUTLIER_SIGMAS, Priors
from urbanloc.vision.sfm.similarity import Alignment, align_submodels, apply_poses

Ground = Callable[[Array], Array]  # Gives the height of the ground under each position, or NaN.


class GeoreferenceOptions(NamedTuple):
    max_scale_sigma: float = 0.75  # Relative. Beyond it, the scale would be made up by the noise of GPS.
    max_heading_error: float = np.radians(45)  # Radians. Beyond it, the tag is for another axis than the camera's.
    ransac_trials: int = 200  # Each takes two fixes, so this is ample even if most are outliers.
    min_dip: float = np.sin(np.radians(6))  # The sine of a ray's dip. Flatter ones seldom hit the ground.
    min_ground_points: int = 8  # An image needs so many for its lowest layer to stand out.
    ground_sigma_m: float = 0.5  # Of a height from that layer, which may be a kerb or a hedge.
    ground_bias_m: float = 0.15  # The part of that which a whole drive shares.
    camera_height_m: float = 2.0  # Without such points, a camera is between a hand and a van's roof.
    camera_height_sigma_m: float = 1.5  # This covers both.


OPTIONS = GeoreferenceOptions()


def georeference(model: Reconstruction, up: Array, priors: Priors) -> tuple[Reconstruction, Priors] | None:
    """Levels a model by `up` and fits it to GPS by RANSAC. Returns it with the priors, less the headings that the fixes
    contradict, or None if the fixes are too close together to give a scale.
    """
    level = Rotation.align_vectors([0, 0, 1], up)[0].as_matrix()
    centers = (model.centers - model.centers.mean(axis=0)) @ level.T
    plan, fixes = (points[:, 0] + 1j * points[:, 1] for points in (centers, priors.positions))
    weights = priors.position_weights[:, 0]
    factor, offset = _ransac_similarity_2d(plan, fixes, weights)
    # This is one over the sigma of the scale's logarithm, and also of the heading in radians.
    if not (precision := abs(factor) * np.sqrt(weights @ abs(plan) ** 2)) > 1 / OPTIONS.max_scale_sigma:
        return None
    turn = Rotation.from_euler("z", np.angle(factor)).as_matrix()
    centers = abs(factor) * centers @ turn.T + (offset.real, offset.imag, 0)
    if (has_height := priors.position_weights[:, 2] > 0).any():
        centers[:, 2] += np.median((priors.positions - centers)[has_height, 2])
    rotations, scales = model.rotations @ (turn @ level).T, np.full(len(centers), abs(factor))
    north = np.einsum("nji,nj->ni", rotations, priors.norths)
    is_inlier = np.abs(np.arctan2(north[:, 0], north[:, 1])) < OPTIONS.max_heading_error + OUTLIER_SIGMAS / precision
    priors = replace(priors, north_weights=priors.north_weights * is_inlier)
    return align_to_priors(apply_poses(model, rotations, centers, scales), priors), priors


def align_to_priors(model: Reconstruction, priors: Priors) -> Reconstruction:
    """Applies the similarity transform that fits the priors best, which bundle adjustment approaches only slowly."""
    aligned = fit_to_priors(model, priors)
    return apply_poses(model, aligned.rotations, aligned.centers, aligned.scales)


def fit_to_priors(model: Reconstruction, priors: Priors) -> Alignment:
    whole = np.ones(len(model.image_ids))
    return align_submodels(model.rotations, model.centers, priors, whole, model.image_ids, whole)


def _ransac_similarity_2d(plan: Array, fixes: Array, weights: Array) -> tuple[complex, complex]:
    """Returns `factor` and `offset` such that `factor * plan + offset` is near most fixes, all as complex numbers."""
    a, b = np.random.default_rng(0).integers(len(plan), size=(2, OPTIONS.ransac_trials))
    factors = (fixes[a] - fixes[b]) / np.where(plan[a] == plan[b], np.inf, plan[a] - plan[b])
    squares = abs(factors[:, None] * (plan - plan[a, None]) + fixes[a, None] - fixes) ** 2 * weights
    best = squares[np.log1p(squares / 9).sum(axis=1).argmin()]
    robust = weights / (1 + best / 9)
    plan_mean, fix_mean = np.average(plan, weights=robust), np.average(fixes, weights=robust)
    factor = robust @ ((plan - plan_mean).conj() * (fixes - fix_mean)) / (robust @ abs(plan - plan_mean) ** 2 + 1e-30)
    return complex(factor), complex(fix_mean - factor * plan_mean)


def tie_to_ground(model: Reconstruction, priors: Priors, ground: Ground) -> tuple[Reconstruction, Priors]:
    """Replaces each camera's height prior with the one that puts the lowest layer of its points on the ground."""
    under_cameras = ground(model.centers)
    if np.isnan(under_cameras).all():
        return model, priors
    offsets = model.points[model.seen_point] - model.centers[model.seen_in]
    clearance = (model.points[:, 2] - ground(model.points))[model.seen_point]
    low = np.flatnonzero((-offsets[:, 2] > OPTIONS.min_dip * np.linalg.norm(offsets, axis=1)) & np.isfinite(clearance))
    heights = under_cameras + OPTIONS.camera_height_m
    sigmas = np.full(len(under_cameras), OPTIONS.camera_height_sigma_m)
    for image in np.flatnonzero(np.bincount(model.seen_in[low]) >= OPTIONS.min_ground_points):
        above = clearance[low[model.seen_in[low] == image]]
        lowest = above[np.abs(above - np.quantile(above, 0.15)) < 0.25]
        if len(lowest):
            heights[image], sigmas[image] = model.centers[image, 2] - np.median(lowest), OPTIONS.ground_sigma_m
    # Where points were found, a guessed mounting height would only pull against them.
    known = np.isfinite(heights) & (sigmas == sigmas[np.isfinite(heights)].min())
    positions, weights = priors.positions.copy(), priors.position_weights.copy()
    antenna_heights = heights + (priors.antennas(model.rotations, model.centers) - model.centers)[:, 2]
    receivers = priors.receivers.copy()
    receivers["bias_m"][:, 2] = sigmas[known].min() * OPTIONS.ground_bias_m / OPTIONS.ground_sigma_m
    positions[:, 2], weights[:, 2] = np.nan_to_num(antenna_heights), known / sigmas**2
    lift = np.array([0, 0, np.median((heights - model.centers[:, 2])[known])])
    tied = replace(priors, positions=positions, position_weights=weights, receivers=receivers)
    return align_to_priors(replace(model, centers=model.centers + lift, points=model.points + lift), tied), tied
