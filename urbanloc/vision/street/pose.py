"""Fits a pose, and as much of the lens as is in doubt, to keypoints and their 3D points. Any lens model will do."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np
import pycolmap

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.colmap import as_colmap, ransac_options
from urbanloc.vision.street.landmarks import Points

LENS_SIGMAS = {"given": (), "exif": (0.1, 0.05), "guess": (0.5, 0.15, 0.05)}
"""Of the focal length's logarithm, k1 and k2. EXIF knows nothing of a crop or a digital zoom."""
KEYPOINT_RAD = 1.5e-3
"""One sigma of the direction to a query's keypoint, unless its pixels are coarser."""
AGREES = 3.0
"""Sigmas."""
_RANSAC_SIGMAS = 6.0
_MAX_LOG_ZOOM = 1.7
_STEP = 1e-4


class Lens(NamedTuple):
    stated: Camera
    sigmas: Array

    @classmethod
    def of(cls, camera: Camera, source: str) -> Self:
        return cls(camera, np.array(() if camera.projection == SPHERICAL else LENS_SIGMAS[source]))

    @property
    def is_guessed(self) -> bool:
        return len(self.sigmas) == len(LENS_SIGMAS["guess"])

    @property
    def noise(self) -> float:
        """One sigma of a keypoint's direction."""
        return max(KEYPOINT_RAD, 0.6 / self.stated.focal)

    def camera(self, departures: Array) -> Camera:
        lens = np.array(self.stated.lens)
        lens[:2] *= np.exp(departures[:1].sum())
        lens[4 : 4 + len(departures[1:])] += departures[1:]
        return replace(self.stated, lens=tuple(lens.tolist()))


@dataclass(frozen=True)
class Estimate:
    lens: Lens
    rotation: Array
    center: Array
    departures: Array
    """From the stated lens."""

    @property
    def camera(self) -> Camera:
        return self.lens.camera(self.departures)

    @property
    def noise(self) -> float:
        """A keypoint's error is one of pixels, so a longer lens must not make more matches agree."""
        return float(self.lens.noise / np.exp(self.departures[:1].sum()))

    def directions(self, xyz: Array) -> Array:
        """Unit rays to points, in the camera's frame."""
        local = (xyz - self.center) @ self.rotation.T
        return np.asarray(local / np.linalg.norm(local, axis=-1, keepdims=True).clip(1e-6))

    def agrees(self, pixels: Array, points: Points, matched: Array, sigmas: float) -> Array:
        """Whether each pixel shows its point, to within the doubt of both. A very doubtful point proves nothing."""
        misses = self.directions(points.xyz[matched]) - self.camera.rays(pixels)
        is_near = np.linalg.norm(misses, axis=1) < (sigmas + AGREES) * self.noise
        whitened = np.einsum("nij,nj->ni", self.whiteners(points[matched[is_near]]), misses[is_near])
        is_near[is_near] = np.linalg.norm(whitened, axis=1) < sigmas
        return np.asarray(is_near)

    def whiteners(self, points: Points) -> Array:
        """For each point, 2 x 3: from a small change of its direction to sigmas."""
        toward = self.directions(points.xyz)
        right = np.column_stack([toward[:, 2], np.zeros(len(toward)), 1e-9 - toward[:, 0]])
        right /= np.linalg.norm(right, axis=1, keepdims=True)
        tangents = np.stack([right, np.cross(toward, right)], axis=1)
        ranges = np.linalg.norm(points.xyz - self.center, axis=1).clip(1e-3)
        spread = tangents @ (self.rotation @ points.doubts.astype(float)) / ranges[:, None, None]
        covariance = spread @ spread.transpose(0, 2, 1) + self.noise**2 * np.eye(2)
        # The inverse of its Cholesky factor, spelled out since LAPACK is slow on many small matrices.
        first = np.sqrt(covariance[:, 0, :1])
        shared = covariance[:, 1, :1] / first
        across = tangents[:, 0] / first
        return np.stack(
            [across, (tangents[:, 1] - shared * across) / np.sqrt(covariance[:, 1, 1:] - shared**2)], axis=1
        )


def sampled(lens: Lens, pixels: Array, xyz: Array, trials: int) -> tuple[Estimate, Array] | None:
    """By RANSAC, with which matches agree. A focal length that was only guessed is sampled too."""
    if len(xyz) < 5:
        return None
    camera, pixels = as_colmap(lens.stated, pixels)
    options = pycolmap.AbsolutePoseEstimationOptions(
        ransac=ransac_options(_RANSAC_SIGMAS * lens.noise * lens.stated.focal, trials),
        estimate_focal_length=lens.is_guessed,
    )
    origin, before = xyz.mean(axis=0), camera.params[0]
    if not (found := pycolmap.estimate_absolute_pose(pixels, xyz - origin, camera, options)):
        return None
    if not abs(np.log(zoom := camera.params[0] / before)) < _MAX_LOG_ZOOM:
        return None
    departures = np.log(zoom) * (np.arange(len(lens.sigmas)) == 0)
    pose = found["cam_from_world"]
    return Estimate(lens, pose.rotation.matrix(), origin + pose.inverse().translation, departures), found["inlier_mask"]


def adjusted(estimate: Estimate, pixels: Array, points: Points, scales: tuple[float, ...]) -> tuple[Estimate, Array]:
    """A Gauss-Newton step for each of `scales`: the error in sigmas past which a match soon counts for nothing.

    With the covariance of a small turn and of the centre, if errors were as large as they turn out and independent.
    """
    lens = estimate.lens
    prior = np.concatenate([np.full(6, 1e-6), lens.sigmas**-2.0])
    for scale in scales:
        whiteners = estimate.whiteners(points)
        toward, rays = estimate.directions(points.xyz), estimate.camera.rays(pixels)
        ranges = np.linalg.norm(points.xyz - estimate.center, axis=1).clip(1e-3)
        bent = [
            (rays - lens.camera(estimate.departures + step).rays(pixels)) / _STEP
            for step in _STEP * np.eye(len(lens.sigmas))
        ]
        slopes = np.dstack(
            [
                np.cross(toward[:, None], whiteners),
                -whiteners @ estimate.rotation / ranges[:, None, None],
                *(whiteners @ each[..., None] for each in bent),
            ]
        )
        residuals = np.einsum("nij,nj->ni", whiteners, toward - rays)
        slopes[..., 6:7] += residuals[..., None]  # The whiteners grow with the focal length.
        squares = (residuals**2).sum(axis=1)
        weights = 1 / (1 + squares / scale**2) + 1e-12
        weighted = (slopes * weights[:, None, None]).reshape(-1, len(prior)).T
        covariance = np.linalg.inv(weighted @ slopes.reshape(-1, len(prior)) + np.diag(prior))
        step = -covariance @ (weighted @ residuals.ravel() + prior * np.concatenate([np.zeros(6), estimate.departures]))
        rotation = cv2.Rodrigues(step[:3])[0] @ estimate.rotation
        estimate = Estimate(
            lens,
            rotation,
            estimate.center + step[3:6],
            (estimate.departures + step[6:]).clip(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM),
        )
    return estimate, covariance[:6, :6] * max(np.average(squares, weights=weights) / 2, 0.1)
