"""What GPS, compasses and gravity say of each camera. The bundle adjuster and the alignment share these terms."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.sfm.view_graph import View

OUTLIER_SIGMAS = 3.0  # The scale of the Cauchy loss on each prior, since fixes and compasses have heavy tails.
INDEPENDENT_READINGS = 4  # A drive shares its sensors' and its mount's bias, so it counts as only so many readings.


@dataclass
class Priors:
    """A weight is one over a variance, and 0 where nothing is known."""

    positions: Array
    position_weights: Array
    norths: Array  # Grid north in the camera's frame.
    north_weights: Array
    tilt_forms: Array  # With `up` in the camera's frame, the cost is `up @ form @ up`.

    @classmethod
    def of(cls, views: Sequence[View], tilt_forms: Array) -> Self:
        positions = np.array([view.position for view in views])
        sigmas = np.outer([view.accuracy_m for view in views], [1, 1, SENSORS.gnss_vertical_ratio])
        norths = np.array([(0, 0, 1.0) if view.rotation is None else view.rotation[:, 1] for view in views])
        north_weights = sequence_weights(views) / np.radians([view.heading_accuracy_deg for view in views]) ** 2
        return cls(np.nan_to_num(positions), np.isfinite(positions) / sigmas**2, norths, north_weights, tilt_forms)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, images: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[images] for field in fields(self)))

    def linearize(self, rotations: Array, centers: Array) -> tuple[float, Array, Array]:
        """Returns the robust cost, and (I, 6) gradients and (I, 6, 6) Gauss-Newton Hessians by each camera's
        translation in metres and rotation vector in radians, in the world's frame.
        """
        gradient, hessian = np.zeros((len(centers), 6)), np.zeros((len(centers), 6, 6))
        offsets = centers - self.positions
        squares = offsets**2 * self.position_weights
        north = np.einsum("nji,nj->ni", rotations, self.norths)
        yaw = np.arctan2(-north[:, 0], north[:, 1])
        up, up_by_turn = rotations[:, :, 2], rotations @ cross_matrix(np.array([0.0, 0, 1]))
        tilt_gradient = np.einsum("nij,nj->ni", self.tilt_forms, up)
        terms = [
            squares[:, :2].sum(axis=1),
            squares[:, 2],
            yaw**2 * self.north_weights,
            (tilt_gradient * up).sum(axis=1),
        ]
        cost, (flat, height, heading, tilt) = cauchy_loss(np.array(terms), OUTLIER_SIGMAS)
        weights = self.position_weights * np.column_stack([flat, flat, height])
        gradient[:, :3], hessian[:, range(3), range(3)] = weights * offsets, weights
        gradient[:, 3:] = tilt[:, None] * np.einsum("nij,ni->nj", up_by_turn, tilt_gradient)
        hessian[:, 3:, 3:] = tilt[:, None, None] * up_by_turn.transpose(0, 2, 1) @ self.tilt_forms @ up_by_turn
        gradient[:, 5] += heading * self.north_weights * yaw
        hessian[:, 5, 5] += heading * self.north_weights
        return cost, gradient, hessian


def cauchy_loss(squares: Array, scale: float) -> tuple[float, Array]:
    """Returns the total Cauchy loss of squared residuals, and the IRLS weight of each."""
    return float(scale**2 / 2 * np.log1p(squares / scale**2).sum()), 1 / (1 + squares / scale**2)


def sequence_weights(views: Sequence[View]) -> Array:
    _, sequence, lengths = np.unique([view.sequence for view in views], return_inverse=True, return_counts=True)
    return np.asarray(np.minimum(1, INDEPENDENT_READINGS / lengths[sequence]))
