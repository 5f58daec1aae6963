"""Keeps the matches of two photos that one relative pose explains."""

from dataclasses import dataclass

import numpy as np
import pycolmap
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.colmap import as_colmap, ransac_options
from urbanloc.vision.geometry import cross_matrix
from urbanloc.vision.sfm.view import Keypoints

MIN_INLIERS = 15
STILL_PX = 1.5
MIN_COHERENT = 10
NEIGHBOURS = 6
SAMPLED_MATCHES = 150
MAX_PARALLAX = np.radians(45)
"""Features do not match across wider angles, so a pose that needs them is a false one."""


@dataclass
class Pair:
    first: int
    second: int
    rotation: Array
    """`second_from_first`."""
    direction: Array
    """From the first camera to the second, in the second's frame. Zero if it did not move."""
    matches: Array


def is_still(shifts: Array) -> bool:
    return len(shifts) >= MIN_INLIERS and bool(np.mean(np.linalg.norm(shifts, axis=1) < STILL_PX) > 0.7)


def verify(
    first: Keypoints, second: Keypoints, matches: Array, tolerance_px: float
) -> tuple[Array, Array, Array] | None:
    """The rotation, direction and inliers of a `Pair`."""
    shifts = (first.pixels[matches[:, 0]] - second.pixels[matches[:, 1]]) / second.noise_px
    is_fixed = np.linalg.norm(shifts, axis=1) < STILL_PX
    if is_still(shifts):
        return np.eye(3), np.zeros(3), matches[is_fixed]
    matches = matches[~is_fixed]  # A bonnet, a mount or a time stamp travels with the camera.
    likely = matches[_coherent(first.pixels[matches[:, 0]], second.pixels[matches[:, 1]])]
    if len(likely) < MIN_COHERENT:
        return None
    sample = likely[:: -(-len(likely) // SAMPLED_MATCHES)]
    found = pycolmap.estimate_relative_pose(
        *as_colmap(first.camera, first.pixels[sample[:, 0]], first.noise_px),
        *as_colmap(second.camera, second.pixels[sample[:, 1]], second.noise_px),
        ransac_options(tolerance_px, max_trials=500),
    )
    if found is None:
        return None
    pose = found["cam2_from_cam1"]
    rotation, direction = pose.rotation.matrix(), -pose.translation / (np.linalg.norm(pose.translation) or 1)
    first_rays, second_rays = (
        end.camera.rays(end.pixels[own]) for end, own in zip((first, second), matches.T, strict=True)
    )
    first_rays = first_rays @ rotation.T
    fits = epipolar_error(first_rays, second_rays, direction) < tolerance_px * max(first.noise_rad, second.noise_rad)
    if fits.sum() < MIN_INLIERS or found["num_inliers"] < max(MIN_COHERENT, 0.4 * len(sample)):
        return None
    if np.median((first_rays * second_rays).sum(axis=1)[fits]) < np.cos(MAX_PARALLAX):
        return None
    return rotation, direction, matches[fits]


def _coherent(first: Array, second: Array) -> Array:
    """Indices of the matches whose neighbours in one photo are neighbours in the other too, each place once.

    Few false matches pass, so RANSAC ends sooner, and finds fewer poses by chance.
    """
    distinct = np.sort(np.unique(first[:, 0] + 1j * first[:, 1], return_index=True)[1])
    if len(distinct) < MIN_COHERENT:
        return distinct
    near, also_near = (
        KDTree(ends[distinct]).query(ends[distinct], NEIGHBOURS + 1)[1][:, 1:] for ends in (first, second)
    )
    return np.asarray(distinct[(near[:, :, None] == also_near[:, None, :]).sum(axis=(1, 2)) >= 2])


def epipolar_error(first: Array, second: Array, direction: Array) -> Array:
    """Sampson's angle, for rays and a baseline that are all in one frame. Large where rays meet behind."""
    first_along, second_along = first @ direction, second @ direction
    off_plane = np.einsum("ij,ij->i", first @ cross_matrix(direction), second)
    error = np.abs(off_plane) / np.sqrt((2 - first_along**2 - second_along**2).clip(1e-12))
    # Seen from further along the baseline, a point lies further back.
    behind = np.arccos(first_along.clip(-1, 1)) - np.arccos(second_along.clip(-1, 1))
    return np.asarray(np.maximum(error, behind / 2))
