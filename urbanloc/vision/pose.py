"""A camera's absolute pose from 2D-3D correspondences: P3P in RANSAC, and then robust refinement."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.geometry import reprojection_residuals, rotate_cameras
from urbanloc.vision.priors import LENS_SIGMAS, PRINCIPAL_POINT_SIGMA


class RefinementOptions(NamedTuple):
    """Errors and scales are in the unit of the whitened residuals: pixels or sigmas."""

    loss_exponent: int = 1  # 1 is the Cauchy loss. 2 is Geman-McClure's, for matches of which most may be outliers.
    min_error: float = 0.3  # Added to each error in quadrature, so that a perfect fit does not claim certainty.
    variance_factor: float = 1.0  # So many residuals share their noise, and count as one.
    sigma_factor: float = 1.0  # Sigmas grow by this for errors of the map that move the pose and leave no residual.
    lens_outlier_sigmas: float = 3.0  # The lens prior's Cauchy scale, since EXIF knows nothing of a crop or a zoom.
    max_lens_correction: float = 1.7  # This bounds the focal length's logarithm, to a factor of 5.5 either way.


@dataclass(frozen=True)
class Lens:
    """A camera as stated, and the sigmas of the corrections to estimate: the first few of the focal length's logarithm,
    k1, k2, and the principal point's x and y in focal lengths.
    """

    stated: Camera
    sigmas: tuple[float, ...] = ()
    is_guessed: bool = False

    @classmethod
    def of(cls, camera: Camera, source: str, count: int = 5) -> Self:
        """Frees `count` corrections, or none for a panorama or a given calibration, which one photo cannot improve."""
        if source == "given" or camera.projection == SPHERICAL:
            return cls(camera)
        return cls(camera, (*LENS_SIGMAS[source], *[PRINCIPAL_POINT_SIGMA] * 2)[:count], source == "guess")


@dataclass(frozen=True)
class PoseEstimate:
    lens: Lens
    rotation: Array  # (3, 3), `cam_from_world`.
    center: Array  # (3,), in metres in the world's frame.
    corrections: tuple[float, ...] = (0.0,) * 5  # To the stated lens, in the order of `Lens.sigmas`.

    @cached_property
    def camera(self) -> Camera:
        stated, (log_zoom, k1, k2, right, down) = self.lens.stated, self.corrections
        lens = np.array(stated.lens)
        lens[:2] *= np.exp(log_zoom)
        lens[2:6] += right * stated.focal, down * stated.focal, k1, k2
        return replace(stated, lens=tuple(lens.tolist()))

    def linearize(self, pixels: Array, points: Array) -> tuple[Array, Array]:
        """Returns the (N, 2) reprojection residuals, in pixels, of (N, 3) world points, and their (N, 2, 11) Jacobian
        by a rotation vector and a translation of the camera in the world's frame, and by the five lens corrections.
        """
        camera, count = self.camera, len(points)
        arrays = (self.rotation, self.center, camera.lens, points, pixels, 1)
        rotation, center, lens, points, pixels, noise = (np.array([each], float, order="C") for each in arrays)
        cameras = rotation, center, np.array([camera.projection]), lens, noise
        observations = np.zeros(count, int), np.arange(count), pixels[0]
        residuals, jacobian = reprojection_residuals(cameras, points[0], observations, True)
        by_principal_point = np.broadcast_to(self.lens.stated.focal * np.eye(2), (count, 2, 2))
        return residuals, np.dstack([jacobian[..., 3:6], jacobian[..., :3], jacobian[..., 6:], by_principal_point])


def estimate_absolute_pose(
    lens: Lens, pixels: Array, points: Array, max_error_px: float, max_trials: int, min_trials: int = 20
) -> tuple[PoseEstimate, Array] | None:
    """Returns the pose that pycolmap's P3P LO-RANSAC finds for (N, 2) pixels and (N, 3) world points, and its (N,)
    inlier mask, or None if there is none. A focal length that was only guessed is estimated too.
    """
    from urbanloc.vision.colmap import as_colmap, pycolmap, ransac_options

    if len(points) < 5:
        return None
    camera, pixels = as_colmap(lens.stated, pixels)
    ransac = ransac_options(max_error_px, max_trials, min_trials)
    options = pycolmap.AbsolutePoseEstimationOptions(ransac=ransac, estimate_focal_length=lens.is_guessed)
    origin, focal = points.mean(axis=0), camera.params[0]  # The solvers lose digits at map coordinates.
    found = pycolmap.estimate_absolute_pose(pixels, points - origin, camera, options)
    if not found or not abs(log_zoom := np.log(camera.params[0] / focal)) < RefinementOptions().max_lens_correction:
        return None
    pose = found["cam_from_world"]
    estimate = PoseEstimate(lens, pose.rotation.matrix(), origin + pose.inverse().translation, (log_zoom, 0, 0, 0, 0))
    return estimate, found["inlier_mask"]


def refine_absolute_pose(
    pose: PoseEstimate,
    pixels: Array,
    points: Array,
    whiteners: Array,
    loss_scales: tuple[float, ...],
    options: RefinementOptions,
    weights: Array | float = 1.0,
    bias_basis: Array | None = None,
) -> tuple[PoseEstimate, Array]:
    """Refines a pose and its lens by iteratively reweighted Gauss-Newton, with one step for each of `loss_scales`.

    The (N, 2, 2) `whiteners` turn reprojection residuals into the unit of those scales, and (N,) `weights` are relative
    precisions. An (N, 2, K) `bias_basis` spans shifts in pixels that matches share, which are estimated too, as is
    their variance. The covariance is that of `Pose`, scaled by the variance of the residuals.
    """
    free = 6 + len(pose.lens.sigmas)
    basis = np.zeros((len(points), 2, 0)) if bias_basis is None else bias_basis
    sigmas, biases, bias_variance = np.array(pose.lens.sigmas), np.zeros(basis.shape[2]), 1.0
    for scale in loss_scales:
        residuals, jacobian = pose.linearize(pixels, points)
        residuals = np.einsum("...ij,...j->...i", whiteners, residuals + basis @ biases)
        jacobian = whiteners @ np.dstack([jacobian[..., :free], basis])
        squares = (residuals**2).sum(axis=1)
        robust = (1 + squares / scale**2) ** -options.loss_exponent
        variance = options.variance_factor * np.average(weights * (squares + options.min_error**2), weights=robust) / 2
        corrections = np.array(pose.corrections)
        lens_variances = sigmas**2 + (corrections[: len(sigmas)] / options.lens_outlier_sigmas) ** 2
        prior = np.r_[[1e-12] * 6, options.sigma_factor**2 / lens_variances, [1 / bias_variance] * len(biases)]
        weighted = (jacobian * (robust * weights / variance)[:, None, None]).reshape(-1, len(prior)).T
        covariance = np.linalg.inv(weighted @ jacobian.reshape(-1, len(prior)) + np.diag(prior))
        gradient = weighted @ residuals.ravel() + prior * np.r_[np.zeros(6), corrections[: len(sigmas)], biases]
        step = -covariance @ gradient
        corrections[: len(sigmas)] += step[6:free]
        bounded = tuple(corrections.clip(-options.max_lens_correction, options.max_lens_correction))
        pose = PoseEstimate(pose.lens, rotate_cameras(pose.rotation, step[:3]), pose.center + step[3:6], bounded)
        biases += step[free:]
        determined = len(biases) - np.trace(covariance[free:, free:]) / bias_variance
        bias_variance = float(biases @ biases) / max(determined, 1) + options.min_error**2
    return pose, options.sigma_factor**2 * covariance[:6, :6]
