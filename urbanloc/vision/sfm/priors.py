"""What GPS, compasses and gravity say of each camera. The bundle adjuster and the alignment share these terms."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.sfm.landmarks import LANDMARK, linearize_landmarks
from urbanloc.vision.sfm.rigs import RIG_SLOT
from urbanloc.vision.sfm.view_graph import View

OUTLIER_SIGMAS = 3.0  # The scale of the Cauchy loss on each prior, since fixes and compasses have heavy tails.
INDEPENDENT_READINGS = 4  # A drive shares its sensors' and its mount's bias, so it counts as only so many readings.
MIN_OUTLIER_M = 0.3  # Even an exact fix is no outlier within this, since the photos may drift by as much.

RECEIVER = np.dtype(
    [
        ("drive", "i8"),  # Fixes that share a bias have the same.
        ("bias_m", "f8", 3),  # The sigma of that bias along each axis, or 0 until it has been estimated.
        ("lever_arm", "f8", 3),
    ]
)


@dataclass
class Priors:
    """A weight is one over a variance, and 0 where nothing is known."""

    positions: Array
    position_weights: Array
    norths: Array  # Grid north in the camera's frame.
    north_weights: Array
    tilt_forms: Array  # With `up` in the camera's frame, the cost is `up @ form @ up`.
    receivers: Array = field(default_factory=lambda: np.zeros(0, RECEIVER), kw_only=True)
    landmarks: Array = field(default_factory=lambda: np.zeros(0, LANDMARK), kw_only=True)  # Any number for an image.
    rig_slots: Array = field(default_factory=lambda: np.zeros(0, RIG_SLOT), kw_only=True)

    def __post_init__(self) -> None:
        if not len(self.receivers):
            self.receivers = np.zeros(len(self.positions), RECEIVER)
        if not len(self.rig_slots):
            self.rig_slots = np.zeros(len(self.positions), RIG_SLOT)

    @classmethod
    def of(cls, views: Sequence[View], tilt_forms: Array) -> Self:
        positions = np.array([view.position for view in views])
        sigmas = np.outer([view.accuracy_m for view in views], [1, 1, SENSORS.gnss_vertical_ratio])
        norths = np.array([(0, 0, 1.0) if view.rotation is None else view.rotation[:, 1] for view in views])
        north_weights = sequence_weights(views) / np.radians([view.heading_accuracy_deg for view in views]) ** 2
        receivers = np.array([(_drive(view), 0, view.lever_arm) for view in views], RECEIVER)
        weights = np.isfinite(positions) / sigmas**2
        records = {"receivers": receivers, "rig_slots": np.array([tuple(view.rig_slot) for view in views], RIG_SLOT)}
        return cls(np.nan_to_num(positions), weights, norths, north_weights, tilt_forms, **records)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        whole = cls(**{each.name: np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)})
        firsts = np.cumsum([0, *(len(part.positions) for part in parts[:-1])])
        whole.landmarks["image"] += firsts.repeat([len(part.landmarks) for part in parts])
        return whole

    def __getitem__(self, images: Array) -> Self:
        number = np.full(len(self.positions), -1)
        number[images] = np.arange(len(number[images]))
        landmarks = self.landmarks[number[self.landmarks["image"]] >= 0]
        landmarks["image"] = number[landmarks["image"]]
        kept = {name: values[images] for name, values in vars(self).items() if name != "landmarks"}
        return replace(self, **kept, landmarks=landmarks)

    @property
    def is_exact(self) -> Array:
        return np.asarray(self.position_weights[:, 0] >= 0.99 / SENSORS.exact_m**2)

    def antennas(self, rotations: Array, centers: Array) -> Array:
        return np.asarray(centers + np.einsum("nji,nj->ni", rotations, self.receivers["lever_arm"]))

    def fix_terms(self, rotations: Array, centers: Array) -> tuple[float, Array, Array, Array]:
        """Returns the fixes' robust cost, (I, 3) residuals and IRLS weights, and (I, 3, 6) Jacobians."""
        antennas = self.antennas(rotations, centers)
        offsets = antennas - self.positions
        squares = offsets**2 * self.position_weights
        scales = np.maximum(OUTLIER_SIGMAS, MIN_OUTLIER_M * np.sqrt(self.position_weights[:, [0, 2]]))
        cost, robust = cauchy_loss(np.column_stack([squares[:, :2].sum(axis=1), squares[:, 2]]), scales)
        jacobians = np.concatenate([np.tile(np.eye(3), (len(centers), 1, 1)), cross_matrix(centers - antennas)], axis=2)
        return cost, offsets, self.position_weights * robust[:, [0, 0, 1]], jacobians

    def linearize(self, rotations: Array, centers: Array) -> tuple[float, Array, Array]:
        """Returns the robust cost, and (I, 6) gradients and (I, 6, 6) Gauss-Newton Hessians by each camera's
        translation in metres and rotation vector in radians, in the world's frame.
        """
        fix_cost, offsets, weights, jacobians = self.fix_terms(rotations, centers)
        landmark_cost, gradient, hessian = linearize_landmarks(self.landmarks, rotations, centers)
        gradient = gradient[:, :6] + np.einsum("nij,ni->nj", jacobians, weights * offsets)
        hessian = hessian[:, :6, :6] + jacobians.transpose(0, 2, 1) @ (weights[:, :, None] * jacobians)
        north = np.einsum("nji,nj->ni", rotations, self.norths)
        yaw = np.arctan2(-north[:, 0], north[:, 1])
        up, up_by_turn = rotations[:, :, 2], rotations @ cross_matrix(np.array([0.0, 0, 1]))
        tilt_gradient = np.einsum("nij,nj->ni", self.tilt_forms, up)
        terms = [yaw**2 * self.north_weights, (tilt_gradient * up).sum(axis=1)]
        cost, (heading, tilt) = cauchy_loss(np.array(terms), OUTLIER_SIGMAS)
        gradient[:, 3:] += tilt[:, None] * np.einsum("nij,ni->nj", up_by_turn, tilt_gradient)
        hessian[:, 3:, 3:] += tilt[:, None, None] * up_by_turn.transpose(0, 2, 1) @ self.tilt_forms @ up_by_turn
        gradient[:, 5] += heading * self.north_weights * yaw
        hessian[:, 5, 5] += heading * self.north_weights
        return cost + fix_cost + landmark_cost, gradient, hessian


def _drive(view: View) -> int:
    """A receiver's bias changes within an hour, and its exact fixes do not share that of its others."""
    return zlib.crc32(
        repr((view.sequence, float(view.time_s) // 3600, bool(view.accuracy_m <= SENSORS.exact_m))).encode()
    )


def cauchy_loss(squares: Array, scale: float | Array) -> tuple[float, Array]:
    """Returns the total Cauchy loss of squared residuals, and the IRLS weight of each."""
    return float((scale**2 / 2 * np.log1p(squares / scale**2)).sum()), 1 / (1 + squares / scale**2)


def sequence_weights(views: Sequence[View]) -> Array:
    _, sequence, lengths = np.unique([view.sequence for view in views], return_inverse=True, return_counts=True)
    return np.asarray(np.minimum(1, INDEPENDENT_READINGS / lengths[sequence]))
