"""Bundle adjustment of poses, lenses and points, together with the GPS, compass and gravity priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.geometry import reprojection_residuals, rotate_cameras
from urbanloc.vision.priors import LENS_SIGMAS
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm import bundle_kernels as kernels
from urbanloc.vision.sfm.priors import Priors, cauchy
from urbanloc.vision.sfm.view import View

MAX_ITERATIONS = 12
MIN_GAIN = 1e-3
FIXED_SIGMA = 1e-9


@dataclass
class Lenses:
    """Photos that one device took with one setting share their corrections."""

    group: Array
    stated: Array
    weights: Array

    @classmethod
    def of(cls, views: Sequence[View]) -> Self:
        numbers: dict[tuple[object, ...], int] = {}
        weights = {}
        for view in views:
            sigmas = (FIXED_SIGMA,) * 3 if view.camera.projection == SPHERICAL else LENS_SIGMAS[view.calibration]
            weights[numbers.setdefault(_setting(view), len(numbers))] = np.array(sigmas) ** -2
        group = np.array([numbers[_setting(view)] for view in views])
        return cls(group, np.array([view.camera.lens for view in views]), np.array(list(weights.values())))

    def __getitem__(self, images: Array) -> Self:
        return replace(self, group=self.group[images], stated=self.stated[images])

    def corrections(self, lenses: Array) -> Array:
        corrections = np.zeros_like(self.weights)
        corrections[self.group, 0] = np.log(lenses[:, 0] / self.stated[:, 0])
        corrections[self.group, 1:] = lenses[:, 4:6] - self.stated[:, 4:6]
        return corrections

    def corrected(self, corrections: Array) -> Array:
        lenses, each = self.stated.copy(), np.where(self.weights < FIXED_SIGMA**-2 / 2, corrections, 0)[self.group]
        lenses[:, :2] *= np.exp(each[:, :1])
        lenses[:, 4:6] += each[:, 1:]
        return lenses


def _setting(view: View) -> tuple[object, ...]:
    camera = view.camera
    focal = round(camera.focal / max(camera.width, camera.height), 3)
    return view.device or view.sequence, view.calibration, camera.projection, focal, camera.lens[4:]


def reprojection_errors(scene: Scene, noise_px: Array) -> Array:
    """For each observation, in pixels of the image in which its feature was found."""
    return np.asarray(np.hypot(*_residuals(scene, noise_px, with_jacobians=False)[0].T))


def adjust(scene: Scene, priors: Priors, lenses: Lenses, noise_px: Array, loss_px: float) -> Scene:
    """Levenberg-Marquardt, with the points eliminated. Errors beyond `loss_px` count less and less."""
    layout = _Layout(scene, lenses)

    def cost_of(candidate: Scene) -> float:
        seen = cauchy(reprojection_errors(candidate, noise_px) ** 2, loss_px)[0]
        lens_cost = float((lenses.corrections(candidate.lenses) ** 2 * lenses.weights).sum() / 2)
        return seen + lens_cost + priors.linearize(candidate.rotations, candidate.centers)[0]

    cost, damping = cost_of(scene), 1e-7
    for _ in range(MAX_ITERATIONS):
        candidate = _step(scene, priors, lenses, noise_px, loss_px, layout, damping)
        new_cost = cost_of(candidate)
        if not new_cost < cost:
            damping = max(damping * 30, 1e-6)
            continue
        scene, gain, cost, damping = candidate, 1 - new_cost / cost, new_cost, max(damping / 30, 1e-10)
        if gain < MIN_GAIN:
            break
    return scene


class _Layout:
    """Which cameras share points, and where each camera's nine unknowns sit among all the unknowns."""

    def __init__(self, scene: Scene, lenses: Lenses) -> None:
        count = len(scene.image_ids)
        self.starts = np.concatenate([[0], np.cumsum(np.bincount(scene.seen_point))])
        sees = sparse.csr_array(
            (np.ones(len(scene.seen_in), np.float32), (scene.seen_point, scene.seen_in)),
            shape=(len(scene.points), count),
        )
        self.blocks = sparse.triu(sees.T @ sees + sparse.eye_array(count), format="csr")
        self.blocks.sort_indices()
        self.block_of = np.zeros((count, count), np.int32)
        self.block_of[self.blocks.nonzero()] = np.arange(self.blocks.nnz)
        columns = np.hstack([np.arange(6 * count).reshape(-1, 6), 6 * count + 3 * lenses.group[:, None] + range(3)])
        shape = (columns.size, 6 * count + lenses.weights.size)
        self.spread = sparse.csr_array((np.ones(columns.size), (np.arange(columns.size), columns.ravel())), shape=shape)


def _residuals(scene: Scene, noise_px: Array, with_jacobians: bool) -> tuple[Array, Array]:
    cameras = (scene.rotations, scene.centers, scene.projections, scene.lenses, noise_px)
    return reprojection_residuals(
        cameras, scene.points, (scene.seen_in, scene.seen_point, scene.pixels), with_jacobians
    )


def _step(
    scene: Scene, priors: Priors, lenses: Lenses, noise_px: Array, loss_px: float, layout: _Layout, damping: float
) -> Scene:
    residuals, jacobians = _residuals(scene, noise_px, with_jacobians=True)
    weights = cauchy(np.einsum("ij,ij->i", residuals, residuals), loss_px)[1]
    blocks, gradient, point_steps, couplings = kernels.eliminate_points(
        residuals, jacobians, weights, layout.starts, scene.seen_in, layout.block_of, layout.blocks.nnz, damping
    )
    _, prior_gradient, prior_hessian = priors.linearize(scene.rotations, scene.centers)
    own = layout.block_of.diagonal()
    blocks[own, :6, :6] += prior_hessian
    blocks[own] /= 2
    gradient[:, :6] += prior_gradient
    upper = sparse.bsr_array((blocks, layout.blocks.indices, layout.blocks.indptr)).tocsr()
    half = layout.spread.T @ upper @ layout.spread
    corrections = lenses.corrections(scene.lenses)
    diagonal = np.concatenate([np.full(prior_gradient.size, 1e-6), lenses.weights.ravel()])
    right = layout.spread.T @ gradient.ravel()
    right[prior_gradient.size :] += (lenses.weights * corrections).ravel()
    normal = (half + half.T + sparse.diags_array(diagonal)).tocsc()
    solved = -splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve(
        right
    )
    steps = (layout.spread @ solved).reshape(-1, 9)
    dragged = np.add.reduceat(np.einsum("nij,nj->ni", couplings, steps[scene.seen_in]), layout.starts[:-1])
    return replace(
        scene,
        centers=scene.centers + steps[:, :3],
        rotations=rotate_cameras(scene.rotations, steps[:, 3:6]),
        lenses=lenses.corrected(corrections + solved[prior_gradient.size :].reshape(-1, 3).clip(-0.5, 0.5)),
        points=scene.points + point_steps - dragged,
    )
