"""Fits a pose, and as much of the lens as is in doubt, to matches of which most may be false."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from urbanloc.vision.aerial.compare import Matches
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

LENS_SIGMAS = {
    "given": (),
    "exif": (0.025, 0.1, 0.05, 0.005, 0.005),
    "guess": (0.3, 0.1, 0.05, 0.005, 0.005),
}
"""Of the focal length's logarithm, k1, k2, and the principal point over the focal length."""
INDEPENDENT_MATCHES = 30
"""Neighbouring patches share the map's errors, so however many match, they count as no more than this."""
MIN_ERROR_PX = 0.15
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


def adjust(start: Estimate, stated: Camera, sigmas: Array, points: Array, matches: Matches, scales: Array) -> Fit:
    """A Gauss-Newton step for each of `scales`: the error in pixels beyond which a match soon counts for nothing."""
    estimate, prior = start, np.concatenate([np.full(6, 1e-12), sigmas**-2.0])
    sharpest = np.linalg.norm(matches.whiteners, axis=2).max(axis=1)
    for scale in scales:
        pixels = estimate.project(stated, points)
        nudged = [estimate.moved(step).project(stated, points) for step in _STEP * np.eye(len(prior))]
        slopes = matches.whiteners @ np.nan_to_num(np.stack(nudged, axis=-1) - pixels[..., None]) / _STEP
        residuals = np.einsum("nij,nj->ni", matches.whiteners, np.nan_to_num(matches.seen - pixels, nan=1e3))
        squares = (residuals**2).sum(axis=1)
        weights = 1 / (1 + squares / (scale * sharpest) ** 2) ** 2
        variance = weights @ (squares + (MIN_ERROR_PX * sharpest) ** 2) / weights.sum()
        weights *= min(0.25, INDEPENDENT_MATCHES / weights.sum()) / variance
        weighted = (slopes * weights[:, None, None]).reshape(-1, len(prior)).T
        covariance = np.linalg.inv(weighted @ slopes.reshape(-1, len(prior)) + np.diag(prior))
        pull = prior * np.concatenate([np.zeros(6), estimate.lens])
        estimate = estimate.moved(covariance @ (weighted @ residuals.ravel() - pull))
    errors = np.linalg.norm(matches.seen - estimate.project(stated, points), axis=1)
    return Fit(estimate, covariance[:6, :6], np.nan_to_num(errors, nan=np.inf))
