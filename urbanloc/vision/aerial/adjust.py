"""Fits a pose, and as much of the lens as is in doubt, to matches of which most may be false."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from urbanloc.vision.aerial.compare import Matches
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

LENS_SIGMAS = {
    "given": (),
    "exif": (0.025, 0.1, 0.05, 0.005, 0.005),
    "guess": (0.3, 0.1, 0.05, 0.005, 0.005),
}
"""Of the focal length's logarithm, k1, k2, and the principal point over the focal length."""
OVERLAP = 4
"""So many patches share each pixel, and so count as one."""
KNOTS = 9
"""Along the photo's longer side."""
MIN_ERROR_PX = 0.1
UNSEEN = 1.7
"""Errors of the map that are as wide as the photo move the pose and leave no trace. Sigmas grow by this for them."""
_STEP = 1e-5


@dataclass(frozen=True)
class Estimate:
    rotation: Array
    center: Array
    lens: Array
    """Departures from the stated lens, as in `LENS_SIGMAS`."""

    def camera(self, stated: Camera) -> Camera:
        if not len(self.lens):
            return stated
        lens, (zoom, k1, k2, right, down) = np.array(stated.lens), self.lens
        lens[:2] *= np.exp(zoom)
        lens[2:6] += right * stated.focal, down * stated.focal, k1, k2
        return replace(stated, lens=tuple(lens.tolist()))

    def moved(self, step: Array) -> "Estimate":
        return Estimate(cv2.Rodrigues(step[:3])[0] @ self.rotation, self.center + step[3:6], self.lens + step[6:])

    def project(self, stated: Camera, points: Array) -> Array:
        return self.camera(stated).pixels((points - self.center) @ self.rotation.T)


@dataclass(frozen=True)
class Fit:
    estimate: Estimate
    covariance: Array
    errors: Array
    """Of each match, in pixels."""


def adjust(
    start: Estimate, stated: Camera, sigmas: Array, points: Array, matches: Matches, scales: Array, bent: bool
) -> Fit:
    """A Gauss-Newton step for each of `scales`: the error in pixels beyond which a match soon counts for nothing.

    A map's errors in height and place are shared by neighbouring patches, so they do not average out. With `bent`,
    they are fitted too, as a smooth field of shifts whose size is learned from the matches.
    """
    estimate, unknowns = start, 6 + len(sigmas)
    field = _field(stated, matches.seen) if bent else np.zeros((len(points), 2, 0))
    shifts, shift_variance = np.zeros(field.shape[2]), 1.0
    sharpest = np.linalg.norm(matches.whiteners, axis=2).max(axis=1)
    for scale in scales:
        pixels = estimate.project(stated, points)
        nudged = np.stack([estimate.moved(step).project(stated, points) for step in _STEP * np.eye(unknowns)], axis=-1)
        slopes = matches.whiteners @ np.dstack([np.nan_to_num(nudged - pixels[..., None]) / _STEP, field])
        misses = np.nan_to_num(matches.seen - pixels, nan=1e3) - field @ shifts
        residuals = np.einsum("nij,nj->ni", matches.whiteners, misses)
        squares = (residuals**2).sum(axis=1)
        weights = 1 / (1 + squares / (scale * sharpest) ** 2) ** 2
        weights /= OVERLAP * np.average(squares + (MIN_ERROR_PX * sharpest) ** 2, weights=weights)
        prior = np.concatenate([np.full(6, 1e-12), (sigmas / UNSEEN) ** -2.0, np.full(len(shifts), 1 / shift_variance)])
        weighted = (slopes * weights[:, None, None]).reshape(-1, len(prior)).T
        covariance = np.linalg.inv(weighted @ slopes.reshape(-1, len(prior)) + np.diag(prior))
        pull = prior * np.concatenate([np.zeros(6), estimate.lens, shifts])
        step = covariance @ (weighted @ residuals.ravel() - pull)
        estimate, shifts = estimate.moved(step[:unknowns]), shifts + step[unknowns:]
        measured = len(shifts) - np.trace(covariance[unknowns:, unknowns:]) / shift_variance
        shift_variance = shifts @ shifts / max(measured, 1) + MIN_ERROR_PX**2
    errors = np.linalg.norm(matches.seen - estimate.project(stated, points), axis=1)
    return Fit(estimate, UNSEEN**2 * covariance[:6, :6], np.nan_to_num(errors, nan=np.inf))


def _field(camera: Camera, pixels: Array) -> Array:
    """How far each pixel moves in x and y for a shift of each knot in x and y."""
    size = np.array([camera.width, camera.height])
    spacing = size.max() / (KNOTS - 1)
    across, down = (np.linspace(0, side, round(side / spacing) + 1) for side in size)
    knots = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
    bumps = np.exp(-cdist(pixels, knots, "sqeuclidean") / spacing**2)
    return np.kron(bumps[:, None, :] / np.linalg.norm(bumps, axis=1)[:, None, None], np.eye(2))
