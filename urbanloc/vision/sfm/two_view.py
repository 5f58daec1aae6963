"""Geometric verification of the matches between two photos."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.colmap import as_colmap, pycolmap, ransac_options
from urbanloc.vision.geometry import cross_matrix
from urbanloc.vision.sfm.relative_pose import refine_relative_pose
from urbanloc.vision.sfm.view_graph import Keypoints


class TwoViewOptions(NamedTuple):
    min_inliers: int = 15  # As in COLMAP. Fewer fit some essential matrix by chance.
    still_px: float = 1.5  # A keypoint that shifts less has not moved, to within its noise.
    min_coherent: int = 10  # Matches, which is twice RANSAC's minimal sample.
    neighbours: int = 6  # Of a match. Two of them must be the same in both photos.
    max_ransac_matches: int = 150  # More would slow RANSAC and hardly improve the pose.
    max_parallax: float = np.radians(45)  # Features do not match across wider angles.


OPTIONS = TwoViewOptions()
TOLERANCE_PX = {"given": 2.0, "exif": 3.0, "guess": 6.0}  # Of RANSAC, which must allow for the error of the lens.


def is_stationary(shifts: Array) -> bool:
    return len(shifts) >= OPTIONS.min_inliers and bool(np.mean(np.linalg.norm(shifts, axis=1) < OPTIONS.still_px) > 0.7)


def verify_matches(
    first: Keypoints, second: Keypoints, matches: Array, tolerance_px: float
) -> tuple[Array, Array, Array] | None:
    """Estimates a relative pose by five-point RANSAC. Returns a `Pair`'s rotation, direction and (M, 2) inliers."""
    shifts = (first.pixels[matches[:, 0]] - second.pixels[matches[:, 1]]) / second.noise_px
    is_fixed = np.linalg.norm(shifts, axis=1) < OPTIONS.still_px
    if is_stationary(shifts):
        return np.eye(3), np.zeros(3), matches[is_fixed]
    matches = matches[~is_fixed]  # A bonnet, a mount or a time stamp travels with the camera.
    likely = matches[_coherent(first.pixels[matches[:, 0]], second.pixels[matches[:, 1]])]
    if len(likely) < OPTIONS.min_coherent:
        return None
    sample = likely[:: -(-len(likely) // OPTIONS.max_ransac_matches)]
    found = pycolmap.estimate_relative_pose(
        *as_colmap(first.camera, first.pixels[sample[:, 0]], first.noise_px),
        *as_colmap(second.camera, second.pixels[sample[:, 1]], second.noise_px),
        ransac_options(tolerance_px, max_trials=500),
    )
    if found is None or found["num_inliers"] < max(OPTIONS.min_coherent, 0.4 * len(sample)):
        return None
    pose, noise_rad = found["cam2_from_cam1"], max(first.noise_rad, second.noise_rad)
    rotation, direction = pose.rotation.matrix(), -pose.translation / (np.linalg.norm(pose.translation) or 1)
    first_rays = first.camera.rays(first.pixels[matches[:, 0]])
    second_rays = second.camera.rays(second.pixels[matches[:, 1]])
    inlier_mask = sampson_error(first_rays @ rotation.T, second_rays, direction) < tolerance_px * noise_rad
    if inlier_mask.sum() < OPTIONS.min_coherent or not direction.any():
        return None
    rays = first_rays[inlier_mask], second_rays[inlier_mask]
    rotation, direction = refine_relative_pose(*rays, rotation, direction, noise_rad)
    first_rays = first_rays @ rotation.T
    inlier_mask = sampson_error(first_rays, second_rays, direction) < tolerance_px * noise_rad
    if inlier_mask.sum() < OPTIONS.min_inliers:
        return None
    if np.median((first_rays * second_rays).sum(axis=1)[inlier_mask]) < np.cos(OPTIONS.max_parallax):
        return None
    return rotation, direction, matches[inlier_mask]


def _coherent(first: Array, second: Array) -> Array:
    """Indices of the matches whose neighbours in one photo are neighbours in the other too, each place once.

    Few false matches pass, so RANSAC ends sooner, and finds fewer poses by chance.
    """
    distinct = np.sort(np.unique(first[:, 0] + 1j * first[:, 1], return_index=True)[1])
    if len(distinct) < OPTIONS.min_coherent:
        return distinct
    sides = first[distinct], second[distinct]
    near, also_near = (KDTree(side).query(side, OPTIONS.neighbours + 1)[1][:, 1:] for side in sides)
    return np.asarray(distinct[(near[:, :, None] == also_near[:, None, :]).sum(axis=(1, 2)) >= 2])


def sampson_error(first: Array, second: Array, direction: Array) -> Array:
    """Returns the Sampson error in radians of (N, 3) rays and a baseline in one frame, large if they meet behind."""
    first_along, second_along = first @ direction, second @ direction
    off_plane = np.einsum("ij,ij->i", first @ cross_matrix(direction), second)
    error = np.abs(off_plane) / np.sqrt((2 - first_along**2 - second_along**2).clip(1e-12))
    # Seen from further along the baseline, a point lies further back.
    behind = np.arccos(first_along.clip(-1, 1)) - np.arccos(second_along.clip(-1, 1))
    return np.asarray(np.maximum(error, behind / 2))
