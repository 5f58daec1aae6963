"""Refines a coarse pose on all the points that can be seen from about there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from urbanloc.vision import pose
from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.pose import PoseEstimate, refine_absolute_pose
from urbanloc.vision.street.landmarks import Points
from urbanloc.vision.street.photo import Correspondences, Photo
from urbanloc.vision.street.retrieval import Tile
from urbanloc.vision.street.triangulation import one_to_one


@dataclass(frozen=True)
class RefinementOptions:
    references: int = 12
    """The points of so many covisible references are matched, in the tile where the pose was found."""
    references_next_door: int = 4
    next_door_m: float = 15.0
    """Of each other tile, so many references within this distance add theirs."""
    min_inliers: int = 8
    """A pose and a lens have up to nine unknowns."""
    inlier_sigmas: float = 3.0
    max_error_ratio: float = 3.0
    """A point's own uncertainty widens its threshold at most so many times, or a vague point would match anything."""
    search_sigmas: float = 40.0
    """Matches that are farther than this from the coarse pose are dropped at once."""
    max_rounds: int = 8
    converged_m: float = 0.05
    """Each round chooses its inliers by the last pose, until the camera moves less than this."""
    loss_scales: tuple[float, ...] = (2.0, 1.5)
    """In sigmas, of the Cauchy loss in each Gauss-Newton step of a round."""
    min_parallax: tuple[float, float] = (0.2, 0.05)
    """In the first rounds and after them, so much of the error of a point's depth is taken to show in the photo.
    Near the references' line none seems to, and the noise of depths then holds the camera on that line."""
    wide_rounds: int = 2
    """The first rounds also have twice the threshold."""
    independent_inliers: int = 50
    """Neighbouring points share the errors of their references, so all inliers together count as about this many."""
    nearest_share: float = 0.05
    weak_sigma_m: float = 0.3
    """In a distant view, a few near inliers decide between the focal length and the distance, and may be chance. So if
    a pose with a free lens is vaguer than this without the nearest share of its inliers, they are left out."""


OPTIONS = RefinementOptions()


class CoarsePose(NamedTuple):
    """A pose from RANSAC, and its inliers among the points of a tile."""

    estimate: PoseEstimate
    tile: Tile
    inliers: Correspondences


@dataclass(frozen=True)
class Registration:
    photo: Photo
    estimate: PoseEstimate
    covariance: Array
    """(6, 6), relative to the map."""
    keypoints: Array
    points: Points
    """The inliers."""
    is_distinct: Array
    """Whether each would have been matched without the pose, by the ratio test."""
    parallax: Array
    """How far the camera is from the nearest reference that saw each inlier, as a share of the point's distance."""
    in_view: "InView"
    coarse: CoarsePose
    tile: Tile
    references: Array
    """The tile that has the most inliers, and its references that see the most of them, in that order."""

    @property
    def sigma_m(self) -> float:
        return float(np.sqrt(np.trace(self.covariance[3:, 3:])))

    @property
    def map_sigma_m(self) -> float:
        return float(np.median(self.tile.landmarks.sigmas[self.references]))

    def unexplained_by(self, other: "Registration") -> int:
        """How many of the inliers are outliers of another pose."""
        each = np.arange(len(self.keypoints))
        explained = _inliers(self.photo, other.estimate, self.keypoints, self.points, each, OPTIONS.inlier_sigmas)
        return len(each) - len(explained)


class InView(NamedTuple):
    """The points that may match, unless something hides them, with their pixels under the coarse pose."""

    points: Points
    pixels: Array
    parallax: Array
    """How far the camera is from the nearest reference that saw each point, as a share of the point's distance."""


def refine_pose(photo: Photo, coarse: CoarsePose, tiles: Sequence[Tile]) -> Registration | None:
    """A keypoint may take any of its few nearest points that the pose bears out, so repeated windows count here.

    Unlike a search around each point's pixel, that finds next to nothing for a false pose.
    """
    estimate, tile, given = coarse
    references = tile.landmarks.covisible(given.points, OPTIONS.references)
    others = [(each, nearby) for each in tiles if each is not tile and len(nearby := _next_door(each, estimate.center))]
    indices, parts = zip(*(_visible(photo, estimate, *each) for each in ((tile, references), *others)), strict=True)
    if len(points := Points.joined([part.points for part in parts])) < OPTIONS.min_inliers:
        return None
    parallaxes = np.concatenate([part.parallax for part in parts])
    in_view = InView(points, np.vstack([part.pixels for part in parts]), parallaxes)
    near, is_visible = photo.neighbours(points), np.isin(given.points, indices[0])
    keypoints = np.r_[given.keypoints[is_visible], near.keypoints]
    matched = np.r_[np.searchsorted(indices[0], given.points[is_visible]), near.points]
    misses_px = np.abs(in_view.pixels[matched] - photo.pixels[keypoints]).max(axis=1)
    is_close = misses_px < OPTIONS.search_sigmas * photo.noise_px[keypoints]
    keypoints, matched = keypoints[is_close], matched[is_close]
    ranges = np.linalg.norm(points.xyz - estimate.center, axis=1).clip(1)
    depth_errors = np.linalg.norm(points.covariance_roots.astype(float), axis=(1, 2)) / ranges
    for round_ in range(OPTIONS.max_rounds):
        slack, parallax = (2, OPTIONS.min_parallax[0]) if round_ < OPTIONS.wide_rounds else (1, OPTIONS.min_parallax[1])
        inliers = _inliers(photo, estimate, keypoints, points, matched, slack * OPTIONS.inlier_sigmas)
        if len(inliers := inliers[one_to_one(keypoints[inliers], matched[inliers])]) < OPTIONS.min_inliers:
            return None
        seen, last = points[matched[inliers]], estimate.center
        noise_px = photo.noise_px[keypoints[inliers]]
        noise_rad = np.hypot(noise_px / estimate.camera.focal, parallax * depth_errors[matched[inliers]])
        estimate, covariance = _solve(estimate, photo.pixels[keypoints[inliers]], noise_rad, seen)
        if slack == 1 and np.linalg.norm(estimate.center - last) < OPTIONS.converged_m:
            break
    if estimate.lens.sigmas:
        far = np.argsort(ranges[matched[inliers]])[round(OPTIONS.nearest_share * len(inliers)) :]
        matches = photo.pixels[keypoints[inliers][far]], noise_rad[far], seen[far]
        cautious = _solve(estimate, *matches)
        if np.trace(cautious[1][3:, 3:]) > OPTIONS.weak_sigma_m**2:
            estimate, covariance = _solve(_solve(cautious[0], *matches)[0], *matches)
    distinct = (near.keypoints * len(points) + near.points)[near.is_distinct]
    found = keypoints[inliers], seen, np.isin((keypoints * len(points) + matched)[inliers], distinct)
    owners = np.repeat(np.arange(len(indices)), list(map(len, indices)))[matched[inliers]]
    tile = [tile, *(each for each, _ in others)][owner := np.bincount(owners).argmax()]
    references = tile.landmarks.covisible(
        np.concatenate(indices)[matched[inliers][owners == owner]], OPTIONS.references
    )
    return Registration(
        photo, estimate, covariance, *found, parallaxes[matched[inliers]], in_view, coarse, tile, references
    )


def _inliers(photo: Photo, at: PoseEstimate, keypoints: Array, points: Points, matched: Array, sigmas: float) -> Array:
    """The matches within so many sigmas. A very uncertain point proves nothing, so the pixels have a limit too."""
    residuals, jacobian = at.linearize(photo.pixels[keypoints], points.xyz[matched])
    noise_px = photo.noise_px[keypoints]
    whiteners = _whiteners(noise_px / at.camera.focal, jacobian, points.covariance_roots[matched].astype(float))
    is_near = np.hypot(*residuals.T) < sigmas * OPTIONS.max_error_ratio * noise_px
    return np.flatnonzero(is_near & (np.hypot(*np.einsum("nij,nj->in", whiteners, residuals)) < sigmas))


def _solve(at: PoseEstimate, pixels: Array, noise_rad: Array, points: Points) -> tuple[PoseEstimate, Array]:
    options = pose.RefinementOptions(variance_factor=1 + len(points) / OPTIONS.independent_inliers)
    return refine_absolute_pose(at, *_adjust_points(at, pixels, noise_rad, points), OPTIONS.loss_scales, options)


def _adjust_points(at: PoseEstimate, pixels: Array, noise_rad: Array, points: Points) -> tuple[Array, Array, Array]:
    """Returns the pixels, points and whiteners of a Gauss-Helmert step, linearized where each point fits best.

    Plain weighted least squares takes the noise of depths for structure, which pulls the camera toward the references.
    """
    roots = points.covariance_roots.astype(float)
    residuals, jacobian = at.linearize(pixels, points.xyz)
    whiteners = _whiteners(noise_rad, jacobian, roots)
    moves = (roots @ (whiteners @ jacobian[..., 3:6] @ roots).mT @ whiteners @ residuals[..., None])[..., 0]
    jacobian = at.linearize(pixels, points.xyz + moves)[1]
    shifted = pixels - np.einsum("nij,nj->ni", jacobian[..., 3:6], moves)
    return shifted, points.xyz + moves, _whiteners(noise_rad, jacobian, roots)


@compiled
def _whiteners(noise_rad: Array, jacobian: Array, covariance_roots: Array) -> Array:
    """Returns (N, 2, 2) matrices from pixels to sigmas, for the noise of both keypoint and point.

    Each is the inverse of the Cholesky factor of the residual's covariance.
    """
    whiteners = np.zeros((len(jacobian), 2, 2))
    for n in range(len(jacobian)):
        xx, xy, yy = 1e-6, 0.0, 1e-6
        for axis in range(3):
            x, y = jacobian[n, 0, axis] * noise_rad[n], jacobian[n, 1, axis] * noise_rad[n]
            u = v = 0.0
            for k in range(3):
                u += jacobian[n, 0, 3 + k] * covariance_roots[n, k, axis]
                v += jacobian[n, 1, 3 + k] * covariance_roots[n, k, axis]
            xx, xy, yy = xx + x * x + u * u, xy + x * y + u * v, yy + y * y + v * v
        whiteners[n, 0, 0], whiteners[n, 1, 1] = xx**-0.5, (yy - xy**2 / xx) ** -0.5
        whiteners[n, 1, 0] = -xy / xx * whiteners[n, 1, 1]
    return whiteners


def _next_door(tile: Tile, center: Array) -> Array:
    distances = np.linalg.norm(tile.recognizer.centers - center, axis=1)
    return np.argsort(distances)[: min(OPTIONS.references_next_door, np.count_nonzero(distances < OPTIONS.next_door_m))]


def _visible(photo: Photo, estimate: PoseEstimate, tile: Tile, references: Array) -> tuple[Array, InView]:
    points, camera = tile.landmarks.points, estimate.camera
    gaps = tile.landmarks.nearest_views(references, estimate.center)
    seen = np.flatnonzero(np.isfinite(gaps) & photo.has_features_of(points))
    pixels = camera.pixels((points.xyz[seen] - estimate.center) @ estimate.rotation.T)
    seen, pixels = seen[camera.sees(pixels)], pixels[camera.sees(pixels)]
    ranges = np.linalg.norm(points.xyz[seen] - estimate.center, axis=1).clip(1e-3)
    return seen, InView(points[seen], pixels, gaps[seen] / ranges)
