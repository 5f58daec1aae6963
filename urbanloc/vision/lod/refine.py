"""Pose refinement by chamfer matching: the model's outline is aligned with the mask's signed distance field.

A model's building stands a little apart from the real one, and all the points of its outline share that error. So each
has unknowns of its own, which the Schur complement eliminates. The covariance then includes those errors.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.lod.options import REFINEMENT
from urbanloc.vision.lod.outline import DistanceField, Outline, render_outline
from urbanloc.vision.pose import Lens, PoseEstimate
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.render import Renderer

BUILDING_SIGMAS_M = np.array([0.3, 0.3, 0.5, 0.3])  # A building's east, north, roof and foot errors.
_ROTATION, _CENTER, _FOCAL, _DILATION, _SHARED = slice(0, 3), slice(3, 6), 6, 7, 8


@dataclass(frozen=True)
class Alignment:
    camera: Camera
    rotation: Array  # `cam_from_world` (3, 3).
    center: Array
    dilation: float = 0.0  # By how many pixels the mask's buildings are too large.
    covariance: Array = field(default_factory=lambda: np.full((6, 6), np.inf))


@dataclass(frozen=True)
class Refiner:
    renderer: Renderer
    distances: DistanceField
    camera: Camera
    focal_sigma: float  # It is a fraction of the focal length.
    up: Array  # The world's z axis in the camera's frame, according to its sensors.

    def step(self, fit: Alignment, downscale: int, scale_px: float) -> Alignment:
        """Render once, and take a robust Gauss-Newton step on the points within about `scale_px` of the mask's edge."""
        outline = render_outline(self.renderer, fit.camera, fit.rotation, fit.center, downscale)
        if len(outline.ids) < REFINEMENT.min_points:
            return Alignment(fit.camera, fit.rotation, fit.center)
        distances, normals = self.distances.at(outline.pixels)
        residuals = distances + fit.dilation
        facing = ((normals * outline.normals).sum(axis=1) - 0.3).clip(0, 0.5) / 0.5
        tukey = (1 - (residuals / (3 * scale_px)) ** 2).clip(0) ** 2
        support = facing * tukey * outline.lengths / REFINEMENT.correlation_px
        if np.count_nonzero(support) < REFINEMENT.min_points:
            return Alignment(fit.camera, fit.rotation, fit.center)
        inliers = np.flatnonzero(support)
        rows = np.column_stack([_jacobian(fit, outline, normals), residuals])[inliers]
        update, covariance = self._solve(fit, rows, outline.ids[inliers], support[inliers], scale_px)
        focals = (focal * math.exp(update[_FOCAL]) for focal in fit.camera.lens[:2])
        return Alignment(
            replace(fit.camera, lens=(*focals, *fit.camera.lens[2:])) if self.focal_sigma else fit.camera,
            rotate_cameras(fit.rotation, update[_ROTATION]),
            fit.center + update[_CENTER],
            fit.dilation + update[_DILATION],
            covariance[:6, :6],
        )

    def _solve(self, fit: Alignment, rows: Array, ids: Array, support: Array, scale_px: float) -> tuple[Array, Array]:
        """Each row has the derivatives by the shared unknowns, those by its building's, and then the residual."""
        is_first = np.diff(ids, prepend=-1) != 0
        firsts, building = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        shared, local, residuals = rows[:, :_SHARED], rows[:, _SHARED:-1], rows[:, -1]
        offsets, sigmas = self._priors(fit)
        remaining, noise = residuals, scale_px
        for _ in range(3):
            weights = support / (1 + (remaining / (2 * noise)) ** 2) / noise**2
            weighted = rows * weights[:, None]
            blocks = np.add.reduceat(local[:, :, None] * weighted[:, None, :], firsts)
            solved = np.linalg.solve(blocks[:, :, _SHARED:-1] + np.eye(local.shape[1]), blocks)
            eliminated = blocks[:, :, :_SHARED].reshape(-1, _SHARED).T @ solved.reshape(-1, rows.shape[1])
            reduced = shared.T @ weighted - eliminated
            covariance = np.linalg.inv(reduced[:, :_SHARED] + np.diag(sigmas**-2))
            update = -covariance @ (reduced[:, -1] + offsets / sigmas**2)
            errors = -solved[:, :, -1] - solved[:, :, :_SHARED] @ update
            remaining = residuals + shared @ update + (local * errors[building]).sum(axis=1)
            noise = max(1.48 * float(np.median(abs(remaining))), REFINEMENT.min_noise_px, noise / 2)
        return update, covariance

    def _priors(self, fit: Alignment) -> tuple[Array, Array]:
        """Return each shared unknown's residual from its prior, and that prior's sigma. Position has none."""
        offsets, sigmas = np.zeros(_SHARED), np.full(_SHARED, 100.0)
        up = fit.rotation.T @ self.up
        offsets[:2] = -up[1], up[0]
        # Heavy tails, so that the image prevails over a gimbal that is degrees off.
        sigmas[:2], sigmas[2] = math.hypot(math.radians(SENSORS.gimbal_tilt_deg), math.hypot(*up[:2]) / 3), 1.0
        offsets[_FOCAL], sigmas[_FOCAL] = math.log(fit.camera.focal / self.camera.focal), self.focal_sigma or 1e-6
        offsets[_DILATION], sigmas[_DILATION] = fit.dilation, REFINEMENT.dilation_sigma_px
        return offsets, sigmas


def _jacobian(fit: Alignment, outline: Outline, normals: Array) -> Array:
    """Differentiate each point's distance to the mask's edge by the unknowns. A building's are in sigmas."""
    pose = PoseEstimate(Lens(fit.camera), fit.rotation, np.zeros(3))
    shared = np.einsum("ni,nij->nj", normals, pose.linearize(outline.pixels, outline.points @ fit.rotation)[1])
    east, north, up = -shared[:, _CENTER].T
    # Raising a roof's edge moves it outward, and raising a wall's foot moves it inward.
    local = np.column_stack([east, north, up.clip(min=0), up.clip(max=0)]) * BUILDING_SIGMAS_M
    return np.column_stack([shared[:, :_DILATION], np.ones(len(local)), local])
