"""Intersects the marks of control points, and finds the points whose coordinates are wrong by data snooping."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.collocation import drift_covariance
from urbanloc.vision.sfm.landmarks import LANDMARK, world_arms
from urbanloc.vision.sfm.similarity import Alignment
from urbanloc.vision.sfm.tracks import triangulate_rays
from urbanloc.vision.sfm.walls import in_plan


class ControlOptions(NamedTuple):
    mark_px: float = 2.5  # A click's error and the lens model's, in the photo as it is shrunk for features.
    max_mark_sigmas: float = 4.0  # A mark that misses its point by more is on something else.
    survey_m: float = 0.03  # Along each axis, for a point that was measured by RTK.
    max_chi_squared: float = 20.0  # Of a point against all the others. Right ones exceed it twice in 10,000.
    fix_sigmas: float = 3.0  # The fit to GPS may be this many times worse than it says.
    tilt_rad: float = np.radians(2)  # The vertical from a scene's edges may be off by this.
    height_m: float = 1000.0  # GPS heights may be in another reference, or missing.


OPTIONS = ControlOptions()

MARK = np.dtype([("point", "i8"), ("image_id", "i8"), ("pixel", "f8", 2), ("target", "f8", 3), ("noise_px", "f8")])


def as_landmarks(model: Reconstruction, marks: Array) -> Array:
    """Returns a `LANDMARK` of no weight for each `MARK` that is in one of the model's images."""
    marks = marks[np.isin(marks["image_id"], model.image_ids)]
    landmarks, order = np.zeros(len(marks), LANDMARK), np.argsort(model.image_ids)
    landmarks["image"] = order[np.searchsorted(model.image_ids[order], marks["image_id"])]
    landmarks["point"], landmarks["target"] = marks["point"], marks["target"]
    for landmark, mark in zip(landmarks, marks, strict=True):
        camera = model.camera(landmark["image"])
        landmark["arm"] = camera.rays(mark["pixel"])[0]
        landmark["sigma_rad"] = OPTIONS.mark_px * mark["noise_px"] / camera.focal
    return landmarks


def intersect(marks: Array, rotations: Array, centers: Array) -> tuple[Array, Array, Array] | None:
    """Returns the point on which these landmarks' rays meet, its covariance, and the mask of the inliers."""
    if len(marks) < 2:
        return None
    rays, origins = world_arms(marks, rotations), centers[marks["image"]]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    tolerances, best = OPTIONS.max_mark_sigmas * marks["sigma_rad"], None
    # One wild mark can pull a fit so far that a right one looks worst, so each is also left out in turn.
    for left_out in range(-1, len(marks)):
        inliers = np.arange(len(marks)) != left_out
        (point,) = triangulate_rays(np.array([0, len(marks)]), origins - origins[0], rays, tolerances, inliers)
        if np.isfinite(point).all() and (best is None or inliers.sum() > best[1].sum()):
            best = point + origins[0], inliers
        if best and best[1].sum() >= len(marks) - 1:
            break
    if best is None:
        return None
    point, inliers = best
    weights = inliers / (marks["sigma_rad"] * np.linalg.norm(point - origins, axis=1)) ** 2
    return point, np.linalg.inv(weights.sum() * np.eye(3) - (rays.T * weights) @ rays), inliers


def weigh_marks(landmarks: Array, placed: Alignment, submodel: Array) -> tuple[Array, list[int]]:
    """Gives weight to the marks of the points that agree with each other and with the cameras, which were placed
    without them. Returns the landmarks, and the ids of the points that do not agree.
    """
    landmarks = landmarks.copy()
    is_mark, part = landmarks["point"] >= 0, submodel[landmarks["image"]]
    landmarks["weight"][is_mark] = 0
    found: dict[int, tuple[Array, Array, Array]] = {}
    for point, own in sorted(set(zip(landmarks["point"][is_mark].tolist(), part[is_mark].tolist(), strict=True))):
        rows = np.flatnonzero((landmarks["point"] == point) & (part == own))
        if met := intersect(landmarks[rows], placed.rotations, placed.centers):
            position, covariance, inliers = met
            marks = landmarks[rows]
            ranges = np.linalg.norm(position - placed.centers[marks["image"]], axis=1)
            stretch = ranges / np.linalg.norm(marks["arm"], axis=1) / placed.scales[marks["image"]]
            landmarks["arm"][rows] *= stretch[:, None]
            variances = (marks["sigma_rad"] * ranges) ** 2 + inliers.sum() * OPTIONS.survey_m**2
            landmarks["weight"][rows] = inliers / variances
            if point not in found or np.trace(covariance) < np.trace(found[point][1]):
                found[point] = position, covariance, marks["target"][0]
    if not found:
        return landmarks, []
    positions, covariances, targets = map(np.array, zip(*found.values(), strict=True))
    rejected = np.array(list(found))[_blunders(positions, covariances, targets, placed)]
    landmarks["weight"][np.isin(landmarks["point"], rejected)] = 0
    return landmarks, rejected.tolist()


def _blunders(positions: Array, covariances: Array, targets: Array, placed: Alignment) -> Array:
    """Masks the points that Baarda's test rejects, the worst first. The points' offsets may share a similarity, within
    the uncertainty of the cameras' placement, and a smooth deformation.
    """
    count = len(positions)
    pivot = np.linalg.norm(placed.centers - np.median(positions, axis=0), axis=1).argmin()
    arms = positions - placed.centers[pivot]
    jacobian = np.concatenate([np.tile(np.eye(3), (count, 1, 1)), -cross_matrix(arms), arms[:, :, None]], axis=2)
    loose = np.array([0, 0, OPTIONS.height_m, OPTIONS.tilt_rad, OPTIONS.tilt_rad, 0, 0])
    prior = OPTIONS.fix_sigmas**2 * placed.covariances[pivot] + np.diag(loose**2)
    joint = jacobian.reshape(-1, 7) @ prior @ jacobian.reshape(-1, 7).T + OPTIONS.survey_m**2 * np.eye(3 * count)
    joint += np.kron(drift_covariance(in_plan(arms), in_plan(arms)), np.eye(3))
    joint.reshape(count, 3, count, 3)[range(count), :, range(count)] += covariances
    offsets, owner = (targets - positions).ravel(), np.arange(count).repeat(3)
    is_blunder = np.zeros(count, bool)
    while len(rows := np.flatnonzero(~is_blunder[owner] & np.isfinite(offsets))):
        precision = np.linalg.inv(joint[np.ix_(rows, rows)])
        pulls, tests = precision @ offsets[rows], np.zeros(count)
        for point in np.flatnonzero(~is_blunder):
            own = owner[rows] == point
            tests[point] = pulls[own] @ np.linalg.solve(precision[np.ix_(own, own)], pulls[own])
        if tests.max() < OPTIONS.max_chi_squared:
            break
        is_blunder[tests.argmax()] = True
    return is_blunder
