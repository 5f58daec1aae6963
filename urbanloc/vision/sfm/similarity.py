"""Aligns sub-models with their priors and with each other, by one similarity transform for each."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import cross_matrix, rotate_cameras
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.landmarks import linearize_landmarks
from urbanloc.vision.sfm.priors import OUTLIER_SIGMAS, Priors, cauchy_loss
from urbanloc.vision.sfm.rigs import Baselines

SHARED_SIGMAS = np.array([0.1] * 3 + [np.radians(0.2)] * 3)  # Metres and radians between two copies of a camera.
BIAS_OUTLIER_SIGMAS = 2.0  # The scale of the Cauchy prior on a drive's bias, which a wrong datum puts far out.
_DAMPING = np.array([1e-4] * 3 + [1e-2] * 4)  # It holds still whatever no prior constrains.


@dataclass
class Alignment:
    """The arrays have an entry for each camera of each sub-model."""

    rotations: Array
    centers: Array
    scales: Array
    covariances: Array  # (N, 7, 7), of the translation, the rotation vector and the logarithm of the scale.


def reference_copies(image_ids: Array, confidence: Array) -> tuple[Array, Array]:
    """Returns for each copy its image, numbered from 0, and that image's copy with the highest confidence."""
    _, image, copies = np.unique(image_ids, return_inverse=True, return_counts=True)
    return image, np.lexsort((-confidence, image))[np.cumsum(copies) - copies][image]


def align_submodels(
    rotations: Array, centers: Array, priors: Priors, submodel: Array, image_ids: Array, confidence: Array
) -> Alignment:
    """Optimizes a Sim(3) pose graph, and the bias of each drive's fixes, by robust Gauss-Newton. The arrays have a row
    for each copy of an image.
    """
    image, reference = reference_copies(image_ids, confidence)
    shares, submodel = 1 / np.bincount(image)[image], np.unique(submodel, return_inverse=True)[1]
    each, count = np.arange(len(image)), submodel.max() + 1
    to_reference = sparse.csr_array((np.ones(len(image)), (each, reference)), shape=(len(image),) * 2)
    difference = sparse.kron(sparse.eye_array(len(image)) - to_reference, sparse.eye_array(6, 7), format="csr")
    drive = np.unique(priors.receivers["drive"], return_inverse=True)[1]
    bias_variances = np.zeros((drive.max() + 1, 3))
    np.maximum.at(bias_variances, drive, priors.receivers["bias_m"] ** 2 + 1e-8)
    to_drives = _blocks(np.tile(np.eye(3), (len(image), 1, 1)), drive)
    precisions = priors.position_weights * shares[:, None]
    offsets = priors.antennas(rotations, centers) - priors.positions
    biases = (to_drives.T @ (precisions * offsets).ravel()) / (
        to_drives.T @ precisions.ravel() + 1 / bias_variances.ravel()
    )
    biases, scales, baselines = biases.reshape(-1, 3), np.ones(len(image)), Baselines(priors.rig_slots, submodel)
    for iteration in range(25):
        arms = centers - group_means(centers, submodel)[submodel]
        by_submodel = np.tile(np.eye(7), (len(image), 1, 1))
        by_submodel[:, :3, 3:6], by_submodel[:, :3, 6] = -cross_matrix(arms), arms
        jacobian = _blocks(by_submodel, submodel)

        unbiased = replace(priors, positions=priors.positions + biases[drive], landmarks=priors.landmarks[:0])
        _, gradient, hessian = linearize_landmarks(priors.landmarks, rotations, centers, scales)
        _, pose_gradient, pose_hessian = unbiased.linearize(rotations, centers)
        gradient[:, :6] += pose_gradient
        hessian[:, :6, :6] += pose_hessian
        gradient[baselines.images, 6] += baselines.weights * baselines.log_errors(centers)
        hessian[baselines.images, 6, 6] += baselines.weights
        turns = Rotation.from_matrix(rotations.transpose(0, 2, 1) @ rotations[reference]).as_rotvec()
        residuals = np.hstack([centers - centers[reference], turns])
        # Sub-models start metres apart, so nothing is called an outlier at first.
        loss_scale = OUTLIER_SIGMAS * max(1, 2.0 ** (6 - iteration))
        robust = cauchy_loss(((residuals / SHARED_SIGMAS) ** 2).sum(axis=1), loss_scale)[1]
        weights = np.outer(robust * confidence, SHARED_SIGMAS**-2).ravel()
        shared = difference @ jacobian
        normal = jacobian.T @ _blocks(hessian * shares[:, None, None], each) @ jacobian + (shared.T * weights) @ shared
        rhs = jacobian.T @ (gradient * shares[:, None]).ravel() + shared.T @ (weights * residuals.ravel())

        # The biases are eliminated by the Schur complement.
        _, offsets, fix_weights, by_pose = unbiased.fix_terms(rotations, centers)
        by_drive = to_drives.T * (fix_weights * shares[:, None]).ravel()
        couplings = (by_drive @ _blocks(by_pose @ by_submodel[:, :6], submodel)).toarray()
        held = (cauchy_loss(biases**2 / bias_variances, BIAS_OUTLIER_SIGMAS)[1] / bias_variances).ravel()
        diagonal, pulls = held + by_drive.sum(axis=1), by_drive @ offsets.ravel() - held * biases.ravel()
        reduced = normal.toarray() - (couplings.T / diagonal) @ couplings
        covariance = np.linalg.inv(reduced + np.diag(np.tile(_DAMPING, count)))
        solved = -covariance @ (rhs - couplings.T @ (pulls / diagonal))
        biases = biases + ((pulls + couplings @ solved) / diagonal).reshape(-1, 3)

        steps = solved.reshape(-1, 7)[submodel]
        growth = np.exp(steps[:, 6].clip(-0.5, 0.5))
        moved = centers - arms + steps[:, :3] + growth[:, None] * Rotation.from_rotvec(steps[:, 3:6]).apply(arms)
        is_settled = np.abs(moved - centers).max() < 1e-3 and (iteration >= 6 or shares.min() == 1)
        rotations, centers, scales = rotate_cameras(rotations, steps[:, 3:6]), moved, scales * growth
        if is_settled:
            break
    of_submodel = covariance.reshape(count, 7, -1, 7)[submodel, :, submodel]
    return Alignment(rotations, centers, scales, by_submodel @ of_submodel @ by_submodel.transpose(0, 2, 1))


def _blocks(blocks: Array, columns: Array) -> sparse.csr_array:
    """Makes a sparse matrix that has one of the blocks in each row of blocks."""
    return sparse.bsr_array((blocks, columns, np.arange(len(blocks) + 1))).tocsr()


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
