"""Moves rigid pieces, each by a shift, a turn and a scale, to agree with their priors and with each other."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix, rotate_cameras
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm.priors import OUTLIER_SIGMAS, Priors, cauchy

SHARED_SIGMAS = np.array([0.1] * 3 + [np.radians(0.2)] * 3)
"""How well two pieces agree on a camera that both hold."""
_STAY = np.array([1e-4] * 3 + [1e-2] * 4)


@dataclass
class Placement:
    """For each camera of each piece."""

    rotations: Array
    centers: Array
    scales: Array
    variances: Array
    """Of the position, along each axis."""


def leaders(image_ids: Array, trust: Array) -> tuple[Array, Array]:
    """For each copy: its image, numbered from 0, and the copy of that image that is trusted most."""
    _, image, copies = np.unique(image_ids, return_inverse=True, return_counts=True)
    return image, np.lexsort((-trust, image))[np.cumsum(copies) - copies][image]


def place(rotations: Array, centers: Array, priors: Priors, piece: Array, image_ids: Array, trust: Array) -> Placement:
    """An image may be in several pieces. `trust`, from 0 to 1, says how far each of its copies is believed."""
    image, leader = leaders(image_ids, trust)
    copies, piece = np.bincount(image), np.unique(piece, return_inverse=True)[1]
    each = np.arange(len(image))
    difference = sparse.kron(
        sparse.eye_array(len(image)) - sparse.csr_array((np.ones(len(image)), (each, leader)), shape=(len(image),) * 2),
        sparse.eye_array(6),
        format="csr",
    )
    scales = np.ones(len(image))
    for iteration in range(25):
        arms = centers - np.column_stack([np.bincount(piece, axis) / np.bincount(piece) for axis in centers.T])[piece]
        by_piece = np.zeros((len(image), 6, 7))
        by_piece[:, range(6), range(6)] = 1
        by_piece[:, :3, 3:6], by_piece[:, :3, 6] = -cross_matrix(arms), arms
        jacobian = sparse.bsr_array((by_piece, piece, np.arange(len(image) + 1))).tocsr()

        _, gradient, hessian = priors.linearize(rotations, centers)
        own = sparse.bsr_array((hessian / copies[image, None, None], each, np.arange(len(image) + 1))).tocsr()
        turns = Rotation.from_matrix(rotations.transpose(0, 2, 1) @ rotations[leader]).as_rotvec()
        gaps = np.hstack([centers - centers[leader], turns])
        # Pieces start metres apart, so nothing is called an outlier at first.
        robust = cauchy(((gaps / SHARED_SIGMAS) ** 2).sum(axis=1), OUTLIER_SIGMAS * max(1, 2.0 ** (6 - iteration)))[1]
        weights = np.outer(robust * trust, SHARED_SIGMAS**-2).ravel()
        shared = difference @ jacobian

        normal = (jacobian.T @ own @ jacobian + (shared.T * weights) @ shared).toarray()
        covariance = np.linalg.inv(normal + np.diag(np.tile(_STAY, piece.max() + 1)))
        slope = jacobian.T @ (gradient / copies[image, None]).ravel() + shared.T @ (weights * gaps.ravel())
        steps = -(covariance @ slope).reshape(-1, 7)[piece]
        growth = np.exp(steps[:, 6].clip(-0.5, 0.5))
        moved = centers - arms + steps[:, :3] + growth[:, None] * Rotation.from_rotvec(steps[:, 3:6]).apply(arms)
        is_settled = np.abs(moved - centers).max() < 1e-3 and (iteration >= 6 or copies.max() == 1)
        rotations, centers, scales = rotate_cameras(rotations, steps[:, 3:6]), moved, scales * growth
        if is_settled:
            break
    of_piece = covariance.reshape(piece.max() + 1, 7, -1, 7)[piece, :, piece]
    return Placement(
        rotations, centers, scales, np.einsum("nij,njk,nik->ni", by_piece[:, :3], of_piece, by_piece[:, :3])
    )


def carried(scene: Scene, rotations: Array, centers: Array, scales: Array) -> Scene:
    """The scene with new poses. Each point goes to the mean of where the cameras that see it would take it."""
    image = scene.seen_in
    turns = scales[:, None, None] * rotations.transpose(0, 2, 1) @ scene.rotations
    taken = centers[image] + np.einsum(
        "nij,nj->ni", turns[image], scene.points[scene.seen_point] - scene.centers[image]
    )
    sums = np.column_stack([np.bincount(scene.seen_point, axis) for axis in taken.T])
    return replace(scene, rotations=rotations, centers=centers, points=sums / np.bincount(scene.seen_point)[:, None])
