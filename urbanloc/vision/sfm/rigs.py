"""The terms that keep the cameras of a rig in one relative pose.

A frame is the photos that a rig took at once. Each is linked to the frame's first, and all links between the same two
cameras share one mount: the second camera's centre and rotation in the first's axes.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix

RIG_SLOT = np.dtype(
    [
        ("frame", "i8"),  # Numbered from 1 within a sub-model. It is 0 for a photo that is posed alone.
        ("camera", "i8"),  # Numbered within a sub-model, each rig's reference camera first.
        ("rotation", "f8", (3, 3)),  # The given `cam_from_rig`, or zeros if it is estimated.
        ("center", "f8", 3),  # The given centre, in metres in the rig's axes.
        ("gives_scale", "?"),  # Whether its given baseline is seen, as in a stereo pair.
    ]
)


class RigOptions(NamedTuple):
    link_m: float = 0.0005  # Of a frame about its mount. It is well under what the photos can tell, so a rig is rigid.
    link_rad: float = np.radians(0.002)  # Likewise.
    given_m: float = 0.005  # Of a calibrated mount, which moves a little as the cameras are taken off and put back.
    given_rad: float = np.radians(0.1)  # Likewise.
    estimated_m: float = 1.0  # Cameras are about this close. It holds what the photos leave free, such as heights.
    min_baseline_m: float = 0.05  # A shorter one gives no scale.


OPTIONS = RigOptions()


def link_images(frames: Array, cameras: Array) -> tuple[Array, Array]:
    """Returns the indices of the two images of each link."""
    order = np.lexsort((cameras, frames))
    first = order[np.searchsorted(frames[order], frames[order])]
    is_link = (frames[order] > 0) & (first != order)
    return first[is_link], order[is_link]


def relative_poses(rotations: Array, centers: Array, first: Array, second: Array) -> tuple[Rotation, Array]:
    """Returns the rotations `first_from_second`, and the second cameras' (N, 3) centres in the first's axes."""
    turns = Rotation.from_matrix(rotations[first] @ rotations[second].transpose(0, 2, 1))
    return turns, np.einsum("nij,nj->ni", rotations[first], centers[second] - centers[first])


class RigTerms:
    """Bundle adjustment's residuals. Each mount adds six unknowns, which follow those of the cameras' poses."""

    def __init__(self, slots: Array) -> None:
        self._slots, (self._first, self._second) = slots, link_images(slots["frame"], slots["camera"])
        ends = np.column_stack([slots["camera"][self._first], slots["camera"][self._second]])
        _, self._examples, self._mount = np.unique(ends, axis=0, return_index=True, return_inverse=True)
        self.unknowns = 6 * len(self._examples)

    def cost(self, rotations: Array, centers: Array) -> float:
        if not self.unknowns:
            return 0.0
        residuals, weights = self._residuals(rotations, centers)
        return float(weights @ residuals**2 / 2)

    def worst_mount_sigmas(self, rotations: Array, centers: Array) -> float:
        """Returns how far any mount lies from its prior, in sigmas along one axis."""
        residuals, weights = self._residuals(rotations, centers)
        return float(np.abs(residuals * np.sqrt(weights))[6 * len(self._first) :].max(initial=0))

    def linearize(self, rotations: Array, centers: Array, size: int) -> tuple[Array, sparse.csr_array]:
        """Returns the gradient and the Gauss-Newton Hessian, for `size` unknowns in all."""
        links, mounts = len(self._first), len(self._examples)
        by_second = np.zeros((links, 6, 6))
        by_second[:, :3, :3] = by_second[:, 3:, 3:] = rotations[self._first]
        by_first = -by_second
        by_first[:, :3, 3:] = rotations[self._first] @ cross_matrix(centers[self._second] - centers[self._first])
        blocks = np.concatenate(
            [by_first, by_second, np.tile(-np.eye(6), (links, 1, 1)), np.tile(np.eye(6), (mounts, 1, 1))]
        )
        block_rows = np.r_[np.tile(np.arange(links), 3), links + np.arange(mounts)]
        block_columns = np.r_[self._first, self._second, len(centers) + np.r_[self._mount, np.arange(mounts)]]
        rows = np.broadcast_to(6 * block_rows[:, None, None] + np.arange(6)[:, None], blocks.shape)
        columns = np.broadcast_to(6 * block_columns[:, None, None] + np.arange(6), blocks.shape)
        jacobian = sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), (6 * (links + mounts), size))
        residuals, weights = self._residuals(rotations, centers)
        weighted = jacobian.T * weights
        return weighted @ residuals, weighted @ jacobian

    def _residuals(self, rotations: Array, centers: Array) -> tuple[Array, Array]:
        """Returns the residuals of the links and then of the mounts' priors, with their weights.

        A mount is the mean of its links, so it need not be stored.
        """
        turns, offsets = relative_poses(rotations, centers, self._first, self._second)
        stated = self._slots["rotation"], self._slots["center"]
        links, priors, sigmas = np.empty((len(offsets), 6)), [], []
        for mount, example in enumerate(self._examples):
            own, ends = self._mount == mount, (self._first[[example]], self._second[[example]])
            turn, offset = turns[own].mean(), offsets[own].mean(axis=0)
            links[own] = np.hstack([offsets[own] - offset, (turns[own] * turn.inv()).as_rotvec()])
            if all(stated[0][end].any() for end in ends):
                given_turn, given_offset = relative_poses(*stated, *ends)
                priors.append(np.hstack([offset - given_offset, (turn * given_turn.inv()).as_rotvec()]))
                sigmas.append((OPTIONS.given_m, OPTIONS.given_rad))
            else:
                priors.append(np.r_[offset, 0, 0, 0][None])
                sigmas.append((OPTIONS.estimated_m, np.pi))
        every_sigma = np.array([(OPTIONS.link_m, OPTIONS.link_rad)] * len(links) + sigmas)
        return np.vstack([links, *priors]).ravel(), every_sigma.repeat(3) ** -2


class Baselines:
    """The given baselines that the photos see, which tell the scale of each sub-model."""

    def __init__(self, slots: Array, submodel: Array) -> None:
        frames = np.where(slots["frame"] > 0, slots["frame"] + submodel * (slots["frame"].max() + 1), 0)
        first, second = link_images(frames, slots["camera"])
        lengths = np.linalg.norm(slots["center"][second] - slots["center"][first], axis=1)
        is_seen = slots["gives_scale"][first] & slots["gives_scale"][second] & (lengths > OPTIONS.min_baseline_m)
        self._first, self.images, self._lengths = first[is_seen], second[is_seen], lengths[is_seen]
        # All frames share the error of the calibration, so together they count once.
        owner = submodel[self.images]
        self.weights = (self._lengths / OPTIONS.given_m) ** 2 / np.bincount(owner)[owner]

    def log_errors(self, centers: Array) -> Array:
        return np.asarray(np.log(np.linalg.norm(centers[self.images] - centers[self._first], axis=1) / self._lengths))
