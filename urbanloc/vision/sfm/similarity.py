"""Aligns sub-models with their priors and with each other, by one similarity transform for each."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix, rotate_cameras
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.priors import OUTLIER_SIGMAS, Priors, cauchy_loss

SHARED_SIGMAS = np.array([0.1] * 3 + [np.radians(0.2)] * 3)  # Metres and radians between two copies of a camera.
_DAMPING = np.array([1e-4] * 3 + [1e-2] * 4)  # It holds still whatever no prior constrains.


@dataclass
class Alignment:
    """The arrays have an entry for each camera of each sub-model."""

    rotations: Array
    centers: Array
    scales: Array
    variances: Array  # Of the position, along each axis.


def reference_copies(image_ids: Array, confidence: Array) -> tuple[Array, Array]:
    """Returns for each copy its image, numbered from 0, and that image's copy with the highest confidence."""
    _, image, copies = np.unique(image_ids, return_inverse=True, return_counts=True)
    return image, np.lexsort((-confidence, image))[np.cumsum(copies) - copies][image]


def align_submodels(
    rotations: Array, centers: Array, priors: Priors, submodel: Array, image_ids: Array, confidence: Array
) -> Alignment:
    """Optimizes a Sim(3) pose graph by robust Gauss-Newton. The arrays have a row for each copy of an image."""
    image, reference = reference_copies(image_ids, confidence)
    copies, submodel = np.bincount(image), np.unique(submodel, return_inverse=True)[1]
    each = np.arange(len(image))
    to_reference = sparse.csr_array((np.ones(len(image)), (each, reference)), shape=(len(image),) * 2)
    difference = sparse.kron(sparse.eye_array(len(image)) - to_reference, sparse.eye_array(6), format="csr")
    scales = np.ones(len(image))
    for iteration in range(25):
        arms = centers - group_means(centers, submodel)[submodel]
        by_submodel = np.zeros((len(image), 6, 7))
        by_submodel[:, range(6), range(6)] = 1
        by_submodel[:, :3, 3:6], by_submodel[:, :3, 6] = -cross_matrix(arms), arms
        jacobian = sparse.bsr_array((by_submodel, submodel, np.arange(len(image) + 1))).tocsr()

        _, gradient, hessian = priors.linearize(rotations, centers)
        own = sparse.bsr_array((hessian / copies[image, None, None], each, np.arange(len(image) + 1))).tocsr()
        turns = Rotation.from_matrix(rotations.transpose(0, 2, 1) @ rotations[reference]).as_rotvec()
        residuals = np.hstack([centers - centers[reference], turns])
        # Sub-models start metres apart, so nothing is called an outlier at first.
        loss_scale = OUTLIER_SIGMAS * max(1, 2.0 ** (6 - iteration))
        robust = cauchy_loss(((residuals / SHARED_SIGMAS) ** 2).sum(axis=1), loss_scale)[1]
        weights = np.outer(robust * confidence, SHARED_SIGMAS**-2).ravel()
        shared = difference @ jacobian

        normal = (jacobian.T @ own @ jacobian + (shared.T * weights) @ shared).toarray()
        covariance = np.linalg.inv(normal + np.diag(np.tile(_DAMPING, submodel.max() + 1)))
        total_gradient = jacobian.T @ (gradient / copies[image, None]).ravel() + shared.T @ (
            weights * residuals.ravel()
        )
        steps = -(covariance @ total_gradient).reshape(-1, 7)[submodel]
        growth = np.exp(steps[:, 6].clip(-0.5, 0.5))
        moved = centers - arms + steps[:, :3] + growth[:, None] * Rotation.from_rotvec(steps[:, 3:6]).apply(arms)
        is_settled = np.abs(moved - centers).max() < 1e-3 and (iteration >= 6 or copies.max() == 1)
        rotations, centers, scales = rotate_cameras(rotations, steps[:, 3:6]), moved, scales * growth
        if is_settled:
            break
    of_submodel = covariance.reshape(submodel.max() + 1, 7, -1, 7)[submodel, :, submodel]
    variances = np.einsum("nij,njk,nik->ni", by_submodel[:, :3], of_submodel, by_submodel[:, :3])
    return Alignment(rotations, centers, scales, variances)


def apply_poses(model: Reconstruction, rotations: Array, centers: Array, scales: Array) -> Reconstruction:
    """Gives the cameras new poses, and moves each point to the mean of where those that observe it would take it."""
    image = model.seen_in
    turns = scales[:, None, None] * rotations.transpose(0, 2, 1) @ model.rotations
    offsets = np.einsum("nij,nj->ni", turns[image], model.points[model.seen_point] - model.centers[image])
    points = group_means(centers[image] + offsets, model.seen_point)
    return replace(model, rotations=rotations, centers=centers, points=points)


def group_means(values: Array, groups: Array, weights: Array | None = None) -> Array:
    """Returns the weighted mean of the rows of (N, K) `values` for each of the groups, which are numbered from 0."""
    sums = np.column_stack(
        [np.bincount(groups, column if weights is None else weights * column) for column in values.T]
    )
    return np.asarray(sums / np.bincount(groups, weights)[:, None])
