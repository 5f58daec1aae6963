"""Moves a pose, in six degrees of freedom, until the model's outline lies on the mask's.

A model's building stands a little apart from the real one, and all the points of its outline share that error. So each
has unknowns of its own, which are eliminated from the equations. That is also what makes the covariance honest.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.lod.outline import Field, Outline, outline_of
from urbanloc.vision.pose import Lens, PoseEstimate
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.render import Renderer

BUILDING_SIGMAS_M = np.array([0.3, 0.3, 0.5, 0.3])
"""Of a building's place east and north, and of the heights of its roof and its foot."""
TILT_SIGMA = math.radians(SENSORS.gimbal_tilt_deg)
SWELL_SIGMA_PX = 1.0
"""A segmenter draws all its buildings a little too large or too small."""
RAGGED_PX = 16.0
"""The length of outline over which a mask's errors are alike."""
MIN_NOISE_PX = 0.5
MIN_POINTS = 12
_TURN, _MOVE, _ZOOM, _SWELL, _SHARED = slice(0, 3), slice(3, 6), 6, 7, 8


@dataclass(frozen=True)
class Fit:
    camera: Camera
    rotation: Array
    center: Array
    swell: float = 0.0
    covariance: Array = field(default_factory=lambda: np.full((6, 6), np.inf))


@dataclass(frozen=True)
class Refiner:
    renderer: Renderer
    distances: Field
    camera: Camera
    focal_sigma: float
    """As a share of the camera's focal length."""
    up: Array
    """In the camera's frame, according to its sensors."""

    def step(self, fit: Fit, shrink: int, reach_px: float) -> Fit:
        """One render, and one robust Gauss-Newton step on the points within about `reach_px` of the mask's edge."""
        outline = outline_of(self.renderer, fit.camera, fit.rotation, fit.center, shrink)
        if len(outline.ids) < MIN_POINTS:
            return Fit(fit.camera, fit.rotation, fit.center)
        distances, normals = self.distances.at(outline.pixels)
        residuals = distances + fit.swell
        facing = ((normals * outline.normals).sum(axis=1) - 0.3).clip(0, 0.5) / 0.5
        trust = facing * (1 - (residuals / (3 * reach_px)) ** 2).clip(0) ** 2 * outline.lengths / RAGGED_PX
        if np.count_nonzero(trust) < MIN_POINTS:
            return Fit(fit.camera, fit.rotation, fit.center)
        used = np.flatnonzero(trust)
        rows = np.column_stack([_jacobian(fit, outline, normals), residuals])[used]
        change, covariance = self._solve(fit, rows, outline.ids[used], trust[used], reach_px)
        focals = (focal * math.exp(change[_ZOOM]) for focal in fit.camera.lens[:2])
        return Fit(
            replace(fit.camera, lens=(*focals, *fit.camera.lens[2:])) if self.focal_sigma else fit.camera,
            rotate_cameras(fit.rotation, change[_TURN]),
            fit.center + change[_MOVE],
            fit.swell + change[_SWELL],
            covariance[:6, :6],
        )

    def _solve(self, fit: Fit, rows: Array, ids: Array, trust: Array, reach_px: float) -> tuple[Array, Array]:
        """Each row has the derivatives by the shared unknowns, those by its building's, and then the residual."""
        is_first = np.diff(ids, prepend=-1) != 0
        firsts, owners = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        shared, own, residuals = rows[:, :_SHARED], rows[:, _SHARED:-1], rows[:, -1]
        offsets, sigmas = self._priors(fit)
        left, noise = residuals, reach_px
        for _ in range(3):
            weights = trust / (1 + (left / (2 * noise)) ** 2) / noise**2
            weighted = rows * weights[:, None]
            blocks = np.add.reduceat(own[:, :, None] * weighted[:, None, :], firsts)
            solved = np.linalg.solve(blocks[:, :, _SHARED:-1] + np.eye(own.shape[1]), blocks)
            eliminated = blocks[:, :, :_SHARED].reshape(-1, _SHARED).T @ solved.reshape(-1, rows.shape[1])
            reduced = shared.T @ weighted - eliminated
            covariance = np.linalg.inv(reduced[:, :_SHARED] + np.diag(sigmas**-2))
            change = -covariance @ (reduced[:, -1] + offsets / sigmas**2)
            errors = -solved[:, :, -1] - solved[:, :, :_SHARED] @ change
            left = residuals + shared @ change + (own * errors[owners]).sum(axis=1)
            noise = max(1.48 * float(np.median(abs(left))), MIN_NOISE_PX, noise / 2)
        return change, covariance

    def _priors(self, fit: Fit) -> tuple[Array, Array]:
        """How far each shared unknown is from what is expected of it, and its sigma. Position has no prior."""
        offsets, sigmas = np.zeros(_SHARED), np.full(_SHARED, 100.0)
        up = fit.rotation.T @ self.up
        offsets[:2] = -up[1], up[0]
        # Heavy tails, so that the image prevails over a gimbal that is degrees off.
        sigmas[:2], sigmas[2] = math.hypot(TILT_SIGMA, math.hypot(*up[:2]) / 3), 1.0
        offsets[_ZOOM], sigmas[_ZOOM] = math.log(fit.camera.focal / self.camera.focal), self.focal_sigma or 1e-6
        offsets[_SWELL], sigmas[_SWELL] = fit.swell, SWELL_SIGMA_PX
        return offsets, sigmas


def _jacobian(fit: Fit, outline: Outline, normals: Array) -> Array:
    """How each point's distance from the mask's edge changes with the unknowns. A building's are in sigmas."""
    pose = PoseEstimate(Lens(fit.camera), fit.rotation, np.zeros(3))
    shared = np.einsum("ni,nij->nj", normals, pose.linearize(outline.pixels, outline.points @ fit.rotation)[1])
    slopes = -shared[:, _MOVE]
    # Raising a roof's edge moves it outward, and raising a wall's foot moves it inward.
    own = np.column_stack([slopes[:, :2], slopes[:, 2].clip(min=0), slopes[:, 2].clip(max=0)]) * BUILDING_SIGMAS_M
    return np.column_stack([shared[:, :_SWELL], np.ones(len(own)), own])
