"""Bundle adjustment of poses, lenses and points, together with the GPS, compass and gravity priors, and rigs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.geometry import reprojection_residuals, rotate_cameras
from urbanloc.vision.priors import GUESSED_CENTER_SIGMA, LENS_SIGMAS
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import bundle_kernels as kernels
from urbanloc.vision.sfm.priors import Priors, cauchy_loss
from urbanloc.vision.sfm.rigs import RigTerms
from urbanloc.vision.sfm.view_graph import View


class BundleOptions(NamedTuple):
    max_iterations: int = 12  # Few are needed, since the mapper triangulates and adjusts again.
    function_tolerance: float = 1e-3  # A relative decrease of the cost below this ends the adjustment.
    # A guessed focal length trades against a stretch along the road, in a valley where the cost hardly falls.
    guessed_max_iterations: int = 20
    guessed_function_tolerance: float = 5e-5
    fixed_sigma: float = 1e-9  # The prior that holds a panorama's intrinsics constant.
    min_center_images: int = 20  # Of one lens. With fewer, a shift of its principal point passes for a rotation.


OPTIONS = BundleOptions()


@dataclass
class SharedIntrinsics:
    """Photos that one device took with one setting share their corrections."""

    group: Array
    stated: Array
    weights: Array
    moves_center: bool = False  # Whether the principal point, in focal lengths, takes the place of k1 and k2.

    @classmethod
    def of(cls, views: Sequence[View]) -> Self:
        numbers: dict[tuple[object, ...], int] = {}
        weights = {}
        for view in views:
            sigmas = (
                (OPTIONS.fixed_sigma,) * 3 if view.camera.projection == SPHERICAL else LENS_SIGMAS[view.calibration]
            )
            weights[numbers.setdefault(_setting(view), len(numbers))] = np.array(sigmas) ** -2
        group = np.array([numbers[_setting(view)] for view in views])
        return cls(group, np.array([view.camera.lens for view in views]), np.array(list(weights.values())))

    def __getitem__(self, images: Array) -> Self:
        return replace(self, group=self.group[images], stated=self.stated[images])

    def corrections(self, lenses: Array) -> Array:
        corrections = np.zeros_like(self.weights)
        corrections[self.group, 0] = np.log(lenses[:, 0] / self.stated[:, 0])
        columns, units = self._free_pair
        corrections[self.group, 1:] = (lenses - self.stated)[:, columns] / units
        return corrections

    def corrected(self, corrections: Array) -> Array:
        lenses, each = (
            self.stated.copy(),
            np.where(self.weights < OPTIONS.fixed_sigma**-2 / 2, corrections, 0)[self.group],
        )
        lenses[:, :2] *= np.exp(each[:, :1])
        columns, units = self._free_pair
        lenses[:, columns] += each[:, 1:] * units
        return lenses

    def shifted(self, shifts: Array) -> Self:
        """Moves each group's stated principal point, by its row of `shifts` in focal lengths."""
        stated = self.stated.copy()
        stated[:, 2:4] += shifts[self.group] * stated[:, :1]
        return replace(self, stated=stated)

    @property
    def _free_pair(self) -> tuple[slice, Array | float]:
        return (slice(2, 4), self.stated[:, :1]) if self.moves_center else (slice(4, 6), 1.0)


def _setting(view: View) -> tuple[object, ...]:
    camera = view.camera
    focal = round(camera.focal / max(camera.width, camera.height), 3)
    return view.rig_camera or view.device or view.sequence, view.calibration, camera.projection, focal, camera.lens[4:]


def reprojection_errors(model: Reconstruction, noise_px: Array) -> Array:
    """Returns each observation's error, in pixels of the image in which its keypoint was detected."""
    return np.asarray(np.hypot(*_residuals(model, noise_px, with_jacobians=False)[0].T))


def bundle_adjust(
    model: Reconstruction, priors: Priors, lenses: SharedIntrinsics, noise_px: Array, loss_px: float
) -> Reconstruction:
    """Minimizes the Cauchy loss, at a scale of `loss_px`, by Levenberg-Marquardt with the Schur complement."""
    layout = _Layout(model, priors, lenses)

    def cost_of(candidate: Reconstruction) -> float:
        seen = cauchy_loss(reprojection_errors(candidate, noise_px) ** 2, loss_px)[0]
        lens_cost = float((lenses.corrections(candidate.lenses) ** 2 * lenses.weights).sum() / 2)
        poses = candidate.rotations, candidate.centers
        return seen + lens_cost + priors.linearize(*poses)[0] + layout.rigs.cost(*poses)

    cost, damping, is_guessed = cost_of(model), 1e-7, lenses.weights[:, 0].min() < 2 / LENS_SIGMAS["guess"][0] ** 2
    for _ in range(OPTIONS.guessed_max_iterations if is_guessed else OPTIONS.max_iterations):
        candidate = _step(model, priors, layout, noise_px, loss_px, damping)
        new_cost = cost_of(candidate)
        if not new_cost < cost:
            damping = max(damping * 30, 1e-6)
            continue
        model, decrease, cost, damping = candidate, 1 - new_cost / cost, new_cost, max(damping / 30, 1e-10)
        if decrease < (OPTIONS.guessed_function_tolerance if is_guessed else OPTIONS.function_tolerance):
            break
    return model


def adjust_principal_points(
    model: Reconstruction, priors: Priors, lenses: SharedIntrinsics, is_guess: Array, noise_px: Array, loss_px: float
) -> tuple[Reconstruction, Array]:
    """Adjusts the bundle with the principal points of the guessed lenses free, and all distortion held.

    Returns the model, and each group's shift of its principal point in focal lengths. A pass of its own keeps the
    blocks of every other adjustment small.
    """
    stated, weights = lenses.stated.copy(), lenses.weights.copy()
    is_free = (np.bincount(lenses.group, is_guess, len(weights)) >= OPTIONS.min_center_images)[lenses.group]
    if not (is_free := is_free & (model.projections != SPHERICAL)).any():
        return model, np.zeros((len(weights), 2))
    stated[:, 4:6], weights[:, 1:] = model.lenses[:, 4:6], OPTIONS.fixed_sigma**-2
    weights[lenses.group[is_free], 1:] = GUESSED_CENTER_SIGMA**-2
    centered = SharedIntrinsics(lenses.group, stated, weights, moves_center=True)
    model = bundle_adjust(model, priors, centered, noise_px, loss_px)
    return model, centered.corrections(model.lenses)[:, 1:]


def focal_steps(
    model: Reconstruction, priors: Priors, lenses: SharedIntrinsics, noise_px: Array, loss_px: float
) -> tuple[Array, Array]:
    """Returns the Gauss-Newton step of each group's log focal length, and the sigma that its covariance gives."""
    factors, gradient, *_ = _normal_equations(model, priors, _Layout(model, priors, lenses), noise_px, loss_px, 1e-9)
    unknowns = np.arange(len(gradient) - lenses.weights.size, len(gradient), 3)
    columns = factors.solve(np.equal.outer(np.arange(len(gradient)), unknowns).astype(float))
    return -gradient @ columns, np.sqrt(np.abs(columns[unknowns].diagonal()))


def pose_covariances(
    model: Reconstruction, priors: Priors, lenses: SharedIntrinsics, noise_px: Array, loss_px: float
) -> Array:
    """Returns the (I, 6, 6) covariances of the cameras' translations and rotation vectors, by a dense inverse."""
    factors, gradient, *_ = _normal_equations(model, priors, _Layout(model, priors, lenses), noise_px, loss_px, 1e-9)
    unknowns = np.arange(6 * len(model.image_ids)).reshape(-1, 6)
    return np.asarray(factors.solve(np.eye(len(gradient)))[unknowns[:, :, None], unknowns[:, None, :]])


class _Layout:
    """Which cameras share points, and where each camera's nine unknowns sit among the poses, mounts and lenses."""

    def __init__(self, model: Reconstruction, priors: Priors, lenses: SharedIntrinsics) -> None:
        self.lenses, self.rigs, count = lenses, RigTerms(priors.rig_slots), len(model.image_ids)
        self.first_lens = 6 * count + self.rigs.unknowns
        self.starts = np.concatenate([[0], np.cumsum(np.bincount(model.seen_point))])
        ones = np.ones(len(model.seen_in), np.float32)
        sees = sparse.csr_array((ones, (model.seen_point, model.seen_in)), shape=(len(model.points), count))
        self.blocks = sparse.triu(sees.T @ sees + sparse.eye_array(count), format="csr")
        self.blocks.sort_indices()
        self.block_of = np.zeros((count, count), np.int32)
        self.block_of[self.blocks.nonzero()] = np.arange(self.blocks.nnz)
        columns = np.hstack(
            [np.arange(6 * count).reshape(-1, 6), self.first_lens + 3 * lenses.group[:, None] + range(3)]
        )
        self.to_cameras = sparse.eye_array(self.first_lens + lenses.weights.size, format="csr")[columns.ravel()]


def _residuals(model: Reconstruction, noise_px: Array, with_jacobians: bool) -> tuple[Array, Array]:
    cameras = (model.rotations, model.centers, model.projections, model.lenses, noise_px)
    return reprojection_residuals(
        cameras, model.points, (model.seen_in, model.seen_point, model.pixels), with_jacobians
    )


def _normal_equations(
    model: Reconstruction, priors: Priors, layout: _Layout, noise_px: Array, loss_px: float, damping: float
) -> tuple[SuperLU, Array, Array, Array]:
    """Returns the factors of the reduced camera system, its gradient, and the points' steps and couplings."""
    lenses = layout.lenses
    residuals, jacobians = _residuals(model, noise_px, with_jacobians=True)
    if lenses.moves_center:
        jacobians[:, :, 7:] = (lenses.stated[:, 0] / noise_px)[model.seen_in, None, None] * np.eye(2)
    weights = cauchy_loss(np.einsum("ij,ij->i", residuals, residuals), loss_px)[1]
    blocks, gradient, point_steps, couplings = kernels.eliminate_points(
        residuals, jacobians, weights, (layout.starts, model.seen_in, layout.block_of), layout.blocks.nnz, damping
    )
    _, prior_gradient, prior_hessian = priors.linearize(model.rotations, model.centers)
    own = layout.block_of.diagonal()
    blocks[own, :6, :6] += prior_hessian
    blocks[own] /= 2
    gradient[:, :6] += prior_gradient
    upper = sparse.bsr_array((blocks, layout.blocks.indices, layout.blocks.indptr)).tocsr()
    half = layout.to_cameras.T @ upper @ layout.to_cameras
    corrections = lenses.corrections(model.lenses)
    diagonal = np.concatenate([np.full(layout.first_lens, 1e-6), lenses.weights.ravel()])
    rhs = layout.to_cameras.T @ gradient.ravel()
    rhs[layout.first_lens :] += (lenses.weights * corrections).ravel()
    normal = half + half.T + sparse.diags_array(diagonal)
    if layout.rigs.unknowns:
        rig_gradient, rig_hessian = layout.rigs.linearize(model.rotations, model.centers, len(rhs))
        normal, rhs = normal + rig_hessian, rhs + rig_gradient
    factors = splu(normal.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors, rhs, point_steps, couplings


def _step(
    model: Reconstruction, priors: Priors, layout: _Layout, noise_px: Array, loss_px: float, damping: float
) -> Reconstruction:
    factors, gradient, point_steps, couplings = _normal_equations(model, priors, layout, noise_px, loss_px, damping)
    solved, lenses = -factors.solve(gradient), layout.lenses
    steps = (layout.to_cameras @ solved).reshape(-1, 9)
    back_substituted = np.add.reduceat(np.einsum("nij,nj->ni", couplings, steps[model.seen_in]), layout.starts[:-1])
    rotations, centers = rotate_cameras(model.rotations, steps[:, 3:6]), model.centers + steps[:, :3]
    corrected = lenses.corrected(
        lenses.corrections(model.lenses) + solved[-lenses.weights.size :].reshape(-1, 3).clip(-0.5, 0.5)
    )
    points = model.points + point_steps - back_substituted
    return replace(model, rotations=rotations, centers=centers, lenses=corrected, points=points)
