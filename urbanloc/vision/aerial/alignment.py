"""Render and compare: matches a photo with the map's view from a pose, and fits the pose to those matches.

Learned keypoints match across years and past leaning roofs. Patches of oriented gradients are several times as precise
where the map's heights are right, and need no weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from urbanloc.vision import threads
from urbanloc.vision.aerial.coarse_pose import CoarsePose
from urbanloc.vision.aerial.edge_matching import match_patches, oriented_gradients
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.pose import Lens, PoseEstimate, RefinementOptions, estimate_absolute_pose, refine_absolute_pose

if TYPE_CHECKING:
    from urbanloc.vision.models.xfeat import LighterGlue, XFeat

Render = Callable[[Camera, Array, Array], tuple[Array, Array]]
"""Returns (H, W, 4) RGBA, and (H, W) metres along each ray, for a camera, its `cam_from_world` and its centre.

Several threads may call it at once.
"""


class Matcher(NamedTuple):
    extract: "XFeat"
    match: "LighterGlue"


class Round(NamedTuple):
    side: int  # The longer side of the images, in pixels.
    radius: int  # Of the search for each patch, in pixels.


class KeypointRound(NamedTuple):
    side: int  # The longer side of the images, in pixels.
    keypoints: int  # In each image. The matcher's time grows with the square.


class AlignmentOptions(NamedTuple):
    longest_side: int = 1024  # Of the photo, in pixels. Detail beyond it differs from any other date's.
    min_matches: int = 10  # Twice what fixes a pose and a lens.
    quick: KeypointRound = KeypointRound(384, 384)  # A quarter of the time of `thorough`, and enough for most photos.
    thorough: KeypointRound = KeypointRound(640, 1024)  # XFeat was trained near this size.
    min_keypoint_inliers: int = 14  # An unrelated place seldom has so many.
    max_keypoint_error: float = 0.015  # Of the longer side: a roof 4% of the flying height up, at the photo's edge.
    rematch_inliers: range = range(40, 150)  # So many show a real place, which a better render matches better.
    approach: tuple[Round, ...] = (Round(288, 10), Round(384, 14))  # These bring a coarse pose within reach of `trial`.
    trial: Round = Round(512, 10)  # Wide enough that only 2 patches in 100 are inliers by chance.
    polish_radius: int = 5  # By then the pose is right to a pixel or two.
    max_repeats: int = 3  # Of a round, while the fit still moves the render.
    max_patch_error_px: float = 1.5  # About three sigmas of a correlation peak.
    min_patch_ratio: float = 0.05  # Of inliers. Straight edges give about this by chance.
    ransac_ratio: float = 0.5  # With fewer inliers, a fit may be a slope between roofs and ground, and RANSAC is tried.
    ransac_error_px: float = 1.2  # So tight that its inliers are of one level.
    weak_patch_ratio: float = 0.1  # With fewer inliers, other tilts may fit other roofs as well, and are tried.
    restart_tilt_deg: float = 8.0  # About as far as the first round of patches reaches.
    sharp_patch_ratio: float = 0.75  # With more inliers, the map is so like the photo that finer detail helps.
    long_lens: float = 1.3  # A focal length, over the longer side, at which planar PnP has two solutions.
    bias_knots: int = 9  # Of the field of the map's errors, along the longer side.


OPTIONS = AlignmentOptions()
# Four patches share each pixel, and a match's weight holds for each of its two residuals.
PATCH_REFINEMENT = RefinementOptions(loss_exponent=2, min_error=0.1, variance_factor=8.0, sigma_factor=1.7)
# The keypoints of one roof share its height, and so their errors.
KEYPOINT_REFINEMENT = RefinementOptions(variance_factor=8.0, sigma_factor=1.7)


@dataclass(frozen=True, eq=False)
class Alignment:
    """A pose and the matches that it was fitted to."""

    estimate: PoseEstimate
    covariance: Array  # (6, 6), as in `Pose`.
    points: Array  # (N, 3), in the map.
    inlier_mask: Array  # (N,).
    tried: int  # The keypoints or patches that the map covers, matched or not.

    @property
    def inliers(self) -> int:
        return int(self.inlier_mask.sum())

    @property
    def inlier_ratio(self) -> float:
        return self.inliers / self.tried

    @property
    def pose(self) -> CoarsePose:
        return CoarsePose(self.estimate.rotation, self.estimate.center, self.points[self.inlier_mask])


class Aligner:
    """Aligns one photo, whose keypoints and gradients it keeps."""

    def __init__(self, image: Array, lens: Lens, render: Render, map_pixel_m: float, matcher: Matcher | None) -> None:
        self.image, self.lens, self.render, self.map_pixel_m, self.matcher = image, lens, render, map_pixel_m, matcher
        self._gradients: dict[int, Array] = {}
        self._keypoints: dict[KeypointRound, Keypoints] = {}

    def align(self, pose: CoarsePose, is_thorough: bool = False) -> Alignment | None:
        """Aligns by keypoints, or by patches if there is no matcher. Returns None if next to nothing matches."""
        if not self.matcher:
            return self._by_patches(PoseEstimate(self.lens, pose.rotation, pose.center), pose, OPTIONS.approach)
        found = self._by_keypoints(self.matcher, pose, OPTIONS.thorough if is_thorough else OPTIONS.quick)
        if is_thorough and found and found.inliers in OPTIONS.rematch_inliers:
            return _best(found, self._by_keypoints(self.matcher, found.pose, OPTIONS.thorough))
        return found

    def rematch(self, found: Alignment) -> Alignment:
        """Aligns a pose again with many more keypoints, if there is a matcher."""
        return (self.matcher and self.align(found.pose, is_thorough=True)) or found

    def refine(self, aligned: Alignment) -> Alignment | None:
        """Fits the final pose by patches, together with a smooth field of the map's own errors, if they match."""
        found = self._by_patches(aligned.estimate, aligned.pose, OPTIONS.approach[1:]) if self.matcher else aligned
        if found is None or found.inlier_ratio < OPTIONS.weak_patch_ratio:
            aligned = self.rematch(aligned)
            restart = partial(self._run_rounds, pose=aligned.pose, approach=OPTIONS.approach[1:])
            with threads.spread() as pool:
                return _mean(list(filter(None, [found, *pool.map(restart, _tilted(aligned))])))
        side = OPTIONS.longest_side if found.inlier_ratio > OPTIONS.sharp_patch_ratio else OPTIONS.trial.side
        last = Round(min(side, self._finest(found.pose)), OPTIONS.polish_radius)
        return self._run_round(found.estimate, last, is_last=True)[0] or found

    def _by_patches(self, start: PoseEstimate, pose: CoarsePose, approach: tuple[Round, ...]) -> Alignment | None:
        """Runs the rounds from `start`, over the ground that `pose` sees."""
        found = self._run_rounds(start, pose, approach)
        is_long = self.lens.stated.focal > OPTIONS.long_lens * max(self.image.shape)
        if found and is_long and found.inlier_ratio < OPTIONS.sharp_patch_ratio:
            twin = found.pose.planar_twin()
            return _best(found, self._run_rounds(PoseEstimate(self.lens, *twin[:2]), twin, OPTIONS.approach))
        return found

    def _by_keypoints(self, matcher: Matcher, pose: CoarsePose, at: KeypointRound) -> Alignment | None:
        at = at._replace(side=min(at.side, self._finest(pose)))
        lens, max_error_px = self._resized_lens(at.side), OPTIONS.max_keypoint_error * at.side
        rgba, depth = self.render(lens.stated, pose.rotation, pose.center)
        covered = (rgba[..., 3] == 255) & np.isfinite(depth)
        if at not in self._keypoints:
            self._keypoints[at] = matcher.extract([self._resized_image(lens.stated)], at.keypoints)[0]
        seen, rendered = self._keypoints[at], matcher.extract([rgba[..., :3]], at.keypoints)[0]
        rendered = rendered[_sample(covered, rendered.pixels)]
        first, second = matcher.match([(seen, rendered)])[0].indices.T
        pixels, sources = seen.pixels[first], rendered.pixels[second]
        points = pose.center + _sample(depth, sources)[:, None] * lens.stated.rays(sources) @ pose.rotation
        found = estimate_absolute_pose(replace(lens, is_guessed=False), pixels, points, max_error_px, max_trials=500)
        if not found or (kept := found[1]).sum() < OPTIONS.min_matches:
            return None
        estimate, scales = replace(found[0], lens=lens), (max_error_px / 3,) * 5
        estimate, covariance = refine_absolute_pose(
            estimate, pixels[kept], points[kept], np.eye(2), scales, KEYPOINT_REFINEMENT
        )
        inlier_mask = np.linalg.norm(estimate.linearize(pixels, points)[0], axis=1) < max_error_px
        if inlier_mask.sum() < OPTIONS.min_keypoint_inliers:
            return None
        return Alignment(estimate, covariance, points, inlier_mask, min(len(seen), len(rendered)))

    def _run_rounds(self, estimate: PoseEstimate, pose: CoarsePose, approach: tuple[Round, ...]) -> Alignment | None:
        finest = self._finest(pose)
        for side, radius in approach:
            for _ in range(OPTIONS.max_repeats):
                found, moved_px = self._run_round(estimate, Round(min(side, finest), radius))
                if found is None or found.inlier_ratio < OPTIONS.min_patch_ratio:
                    return None
                estimate = found.estimate
                if moved_px < radius / 3:
                    break
        found, _ = self._run_round(estimate, Round(min(OPTIONS.trial.side, finest), OPTIONS.trial.radius))
        return found if found and found.inlier_ratio >= OPTIONS.min_patch_ratio else None

    def _run_round(self, estimate: PoseEstimate, at: Round, is_last: bool = False) -> tuple[Alignment | None, float]:
        """Also returns how many pixels the fit moved the render by, in all but a tenth of it."""
        estimate = replace(estimate, lens=self._resized_lens(at.side))
        camera = estimate.camera
        if at.side not in self._gradients:
            self._gradients[at.side] = oriented_gradients(self._resized_image(camera))
        rgba, depth = self.render(camera, estimate.rotation, estimate.center)
        rgba[np.isnan(depth), 3] = 0
        matches = match_patches(self._gradients[at.side], rgba, at.radius)
        if len(matches.seen) < OPTIONS.min_matches:
            return None, 0
        ranges = _median_depths(depth, matches.rendered)
        points = estimate.center + ranges[:, None] * camera.rays(matches.rendered) @ estimate.rotation
        sharpness = np.linalg.norm(matches.whiteners, axis=2).max(axis=1)
        whiteners = matches.whiteners / sharpness[:, None, None]
        basis = _bias_basis(camera, matches.seen) if is_last else None

        def fit(start: PoseEstimate, first_scale: float) -> Alignment:
            scales = tuple(np.geomspace(first_scale, 1.0, 6))
            fitted, covariance = refine_absolute_pose(
                start, matches.seen, points, whiteners, scales, PATCH_REFINEMENT, sharpness**2, basis
            )
            errors = np.linalg.norm(fitted.linearize(matches.seen, points)[0], axis=1)
            return Alignment(fitted, covariance, points, errors < OPTIONS.max_patch_error_px, matches.tried)

        found = fit(estimate, at.radius / 2)
        if not is_last and found.inlier_ratio < OPTIONS.ransac_ratio:
            sampled = estimate_absolute_pose(Lens(camera), matches.seen, points, OPTIONS.ransac_error_px, 3000, 100)
            if sampled:
                start = replace(estimate, rotation=sampled[0].rotation, center=sampled[0].center)
                found = _best(found, fit(start, 1.0))
        shifts = found.estimate.linearize(matches.rendered, points)[0]
        return found if found.inliers else None, float(np.quantile(np.linalg.norm(shifts, axis=1), 0.9))

    def _finest(self, pose: CoarsePose) -> int:
        """Returns the longer side beyond which the photo has detail that the map lacks, and that is only noise."""
        photo_pixel_m = np.median(np.linalg.norm(pose.points - pose.center, axis=1)) / self.lens.stated.focal
        side = 1.5 * max(self.image.shape) * photo_pixel_m / self.map_pixel_m
        return int(np.clip(128 * round(side / 128), OPTIONS.approach[-1].side, OPTIONS.longest_side))

    def _resized_lens(self, side: int) -> Lens:
        zoom, camera = min(1.0, side / max(self.image.shape)), self.lens.stated
        return replace(self.lens, stated=camera.resized(round(camera.width * zoom), round(camera.height * zoom)))

    def _resized_image(self, camera: Camera) -> Array:
        return cv2.resize(self.image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)


def _best(found: Alignment, other: Alignment | None) -> Alignment:
    return other if other and other.inliers > found.inliers else found


def _tilted(found: Alignment) -> list[PoseEstimate]:
    """Returns the pose turned about the middle of its points, toward each of three sides."""
    estimate, middle, bearings = found.estimate, found.pose.points.mean(axis=0), np.radians([0, 120, 240])
    axes = np.column_stack([np.cos(bearings), np.sin(bearings), np.zeros(3)])
    return [
        replace(estimate, rotation=estimate.rotation @ turn.T, center=middle + turn @ (estimate.center - middle))
        for turn in Rotation.from_rotvec(OPTIONS.restart_tilt_deg * axes, degrees=True).as_matrix()
    ]


def _mean(fits: list[Alignment]) -> Alignment | None:
    """Returns the mean and the covariance of a mixture of the fits, each weighted by its inliers."""
    if not fits:
        return None
    best, weights = reduce(_best, fits), [fit.inliers for fit in fits]
    rotation, center = best.estimate.rotation, best.estimate.center
    turns = Rotation.from_matrix([fit.estimate.rotation.T @ rotation for fit in fits]).as_rotvec()
    offsets = np.column_stack([turns, [fit.estimate.center - center for fit in fits]])
    step, scatter = np.average(offsets, 0, weights), np.cov(offsets.T, fweights=weights, bias=True)
    estimate = replace(best.estimate, rotation=rotate_cameras(rotation, step[:3]), center=center + step[3:])
    return replace(best, estimate=estimate, covariance=best.covariance + scatter)


def _sample(image: Array, pixels: Array) -> Array:
    columns, rows = np.minimum(pixels.astype(int), np.subtract(image.shape[::-1], 1)).T
    return np.asarray(image[rows, columns])


def _bias_basis(camera: Camera, pixels: Array) -> Array:
    """Neighbouring patches share the map's errors, so those are a smooth field of shifts: Gaussians on a grid."""
    spacing = max(size := (camera.width, camera.height)) / (OPTIONS.bias_knots - 1)
    knots = np.dstack(np.meshgrid(*(np.linspace(0, side, round(side / spacing) + 1) for side in size))).reshape(-1, 2)
    bumps = np.exp(-cdist(pixels, knots, "sqeuclidean") / spacing**2)
    return np.kron(bumps[:, None, :] / np.linalg.norm(bumps, axis=1)[:, None, None], np.eye(2))


def _median_depths(depth: Array, pixels: Array) -> Array:
    """Returns the median over each patch, since its very middle may be a hole or a tree."""
    steps = np.arange(-14, 15, 4)
    columns, rows = pixels.astype(int).T[..., None, None]
    samples = np.sort(depth[rows + steps[:, None], columns + steps].reshape(len(pixels), -1), axis=1)
    return np.asarray(samples[np.arange(len(pixels)), np.isfinite(samples).sum(axis=1) // 2])
