"""The priors that tie a block to the map: each localized photo's pose with its covariance, and the barometer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.locating import Pose
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.sfm.priors import Priors, cauchy_loss


class TieOptions(NamedTuple):
    isotropic_share: float = 0.1  # Of a pose's variance, added along every axis, since the map is itself distorted.
    outlier_sigmas: float = 4.0  # The scale of the Cauchy loss. Six residuals together are under it 99 times in 100.


OPTIONS = TieOptions()
SWAPPED = np.ix_([3, 4, 5, 0, 1, 2], [3, 4, 5, 0, 1, 2])
"""Indexes a (6, 6) matrix of a `Pose`, which has the rotation first, to give one of bundle adjustment, and back."""


@dataclass
class Ties(Priors):
    """The barometer gives the heights of `positions`. A photo that was not localized has no information."""

    rotations: Array
    centers: Array
    information: Array  # (I, 6, 6), of the translation and the rotation vector.

    @classmethod
    def to(cls, poses: Sequence[Pose | None], barometer_m: Array) -> Self:
        """The (I,) readings are NaN where there is none. They need not start from the map's zero."""
        count = len(poses)
        rotations, centers, information = (
            np.tile(np.eye(3), (count, 1, 1)),
            np.zeros((count, 3)),
            np.zeros((count, 6, 6)),
        )
        for index, pose in enumerate(poses):
            if pose:
                floor = OPTIONS.isotropic_share * pose.covariance.diagonal().reshape(2, 3).mean(axis=1).repeat(3)
                rotations[index], centers[index] = pose.rotation, pose.center
                information[index] = np.linalg.inv(pose.covariance + np.diag(floor))[SWAPPED]
        positions, weights = np.zeros((2, count, 3))
        if (has_both := np.isfinite(barometer_m) & information.any(axis=(1, 2))).any():
            positions[:, 2] = np.nan_to_num(barometer_m) + np.median((centers[:, 2] - barometer_m)[has_both])
            weights[:, 2] = np.isfinite(barometer_m) / SENSORS.barometer_m**2
        unsensed = np.ones((count, 3)), np.zeros(count), np.zeros((count, 3, 3))
        return cls(positions, weights, *unsensed, rotations, centers, information)

    def linearize(self, rotations: Array, centers: Array) -> tuple[float, Array, Array]:
        cost, gradient, hessian = super().linearize(rotations, centers)
        pulls, squares = self._weighted_residuals(rotations, centers)
        own, robust = cauchy_loss(squares, OPTIONS.outlier_sigmas)
        return cost + own, gradient + robust[:, None] * pulls, hessian + robust[:, None, None] * self.information

    def distances(self, rotations: Array, centers: Array) -> Array:
        """Returns the Mahalanobis distance of each camera from its pose on the map, or 0 if it has none."""
        return np.sqrt(self._weighted_residuals(rotations, centers)[1])

    def _weighted_residuals(self, rotations: Array, centers: Array) -> tuple[Array, Array]:
        turns = Rotation.from_matrix(rotations.transpose(0, 2, 1) @ self.rotations).as_rotvec()
        residuals = np.hstack([centers - self.centers, turns])
        pulls = np.einsum("nij,nj->ni", self.information, residuals)
        return pulls, (pulls * residuals).sum(axis=1)
