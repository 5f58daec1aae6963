"""Render and compare: from a rough pose to a precise one, or to the finding that it was false."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from urbanloc.vision.aerial import compare
from urbanloc.vision.aerial.coarse import Guess
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.pose import Lens, PoseEstimate, RefinementOptions, refine_absolute_pose

Render = Callable[[Camera, Array, Array], tuple[Array, Array]]
"""Colour with alpha, and depth, at a rotation and a centre."""

LONGEST_SIDE = 1024
MAX_REPEATS = 4
MAX_ERROR_PX = 1.5
MIN_INLIERS = 40
MIN_SHARE = 0.125
HOPELESS_SHARE = 0.06
LONG_LENS = 1.3
"""A focal length, over the photo's longer side."""
ALIKE_SHARE = 0.75
KNOTS = 9  # Of the bias field, along the photo's longer side.
# Four patches share each pixel, and a match's weight holds for each of its two residuals.
REFINEMENT = RefinementOptions(loss_exponent=2, min_error=0.1, variance_factor=8.0, sigma_factor=1.7)


class Round(NamedTuple):
    side: int
    radius: int


APPROACH = Round(288, 10), Round(384, 8)
TRIAL = Round(512, 10)
"""Wide enough that a patch seldom agrees by chance: 2 in 100 would, if no edges were straight."""


@dataclass(frozen=True, eq=False)
class Comparison:
    estimate: PoseEstimate
    covariance: Array
    points: Array
    """Those of the patches that agree with the pose."""
    tried: int
    moved_px: float
    """How far the fit moved the render, in all but a tenth of it."""

    @property
    def share(self) -> float:
        return len(self.points) / self.tried

    @property
    def is_convincing(self) -> bool:
        return len(self.points) >= MIN_INLIERS and self.share >= MIN_SHARE

    @property
    def guess(self) -> Guess:
        return Guess(self.estimate.rotation, self.estimate.center, self.points)


class Refiner:
    """For one photo."""

    def __init__(self, image: Array, camera: Camera, camera_source: str, render: Render, map_pixel_m: float) -> None:
        self.image, self.camera, self.render, self.map_pixel_m = image, camera, render, map_pixel_m
        self.camera_source, self._lens = camera_source, Lens.of(camera, camera_source)
        self._edges: dict[tuple[int, int], Array] = {}

    def examine(self, guess: Guess, wanted_share: float = MIN_SHARE) -> Comparison | None:
        """None if there is next to nothing to compare, or as soon as it falls far short of what is wanted."""
        found = self._approach(guess, wanted_share)
        if found and found.share < ALIKE_SHARE and self.camera.focal > LONG_LENS * max(self.image.shape):
            other = self._approach(found.guess.mirrored(), wanted_share)
            return other if other and len(other.points) > len(found.points) else found
        return found

    def _approach(self, guess: Guess, wanted_share: float) -> Comparison | None:
        estimate, finest = PoseEstimate(self._lens, guess.rotation, guess.center), self._finest(guess)
        for side, radius in (*APPROACH, TRIAL):
            for _ in range(MAX_REPEATS):
                found = self._compare(estimate, Round(min(side, finest), radius))
                if found is None or found.share < max(HOPELESS_SHARE, wanted_share / 3):
                    return None
                estimate = found.estimate
                if found.moved_px < radius / 4:
                    break
        return found

    def polish(self, found: Comparison) -> Comparison:
        """Where the map differs much from the photo, its finer detail differs more, and is left alone."""
        finest = min(self._finest(found.guess), LONGEST_SIDE if found.share > ALIKE_SHARE else TRIAL.side)
        return self._compare(found.estimate, Round(finest, 5), with_bias=True) or found

    def _finest(self, guess: Guess) -> int:
        """Detail that the map lacks would only be noise."""
        photo_pixel_m = np.median(np.linalg.norm(guess.points - guess.center, axis=1)) / self.camera.focal
        side = 1.5 * max(self.image.shape) * photo_pixel_m / self.map_pixel_m
        return int(np.clip(128 * round(side / 128), APPROACH[-1].side, LONGEST_SIDE))

    def _compare(self, estimate: PoseEstimate, at: Round, with_bias: bool = False) -> Comparison | None:
        zoom = min(1.0, at.side / max(self.image.shape))
        size = round(self.camera.width * zoom), round(self.camera.height * zoom)
        if size not in self._edges:
            self._edges[size] = compare.edges(cv2.resize(self.image, size, interpolation=cv2.INTER_AREA))
        estimate = replace(estimate, lens=replace(self._lens, stated=self.camera.resized(*size)))
        camera = estimate.camera
        rgba, depth = self.render(camera, estimate.rotation, estimate.center)
        rgba[np.isnan(depth), 3] = 0
        matches = compare.match(self._edges[size], rgba, at.radius)
        if len(matches.seen) < MIN_INLIERS / 4:
            return None
        ranges = _middle_depths(depth, matches.rendered)
        points = estimate.center + ranges[:, None] * camera.rays(matches.rendered) @ estimate.rotation
        sharpness = np.linalg.norm(matches.whiteners, axis=2).max(axis=1)
        whiteners, scales = matches.whiteners / sharpness[:, None, None], tuple(np.geomspace(at.radius / 2, 1.0, 6))
        basis = _bias_basis(camera, matches.seen) if with_bias else None
        estimate, covariance = refine_absolute_pose(
            estimate, matches.seen, points, whiteners, scales, REFINEMENT, sharpness**2, basis
        )
        residuals = estimate.linearize(matches.seen, points)[0]
        inlier_mask = np.linalg.norm(residuals, axis=1) < MAX_ERROR_PX
        moved_px = float(np.quantile(np.linalg.norm(residuals + matches.seen - matches.rendered, axis=1), 0.9))
        return Comparison(replace(estimate, lens=self._lens), covariance, points[inlier_mask], matches.tried, moved_px)


def _bias_basis(camera: Camera, pixels: Array) -> Array:
    """Neighbouring patches share the map's errors, so those are a smooth field of shifts: Gaussians on a grid."""
    spacing = max(size := (camera.width, camera.height)) / (KNOTS - 1)
    knots = np.dstack(np.meshgrid(*(np.linspace(0, side, round(side / spacing) + 1) for side in size))).reshape(-1, 2)
    bumps = np.exp(-cdist(pixels, knots, "sqeuclidean") / spacing**2)
    return np.kron(bumps[:, None, :] / np.linalg.norm(bumps, axis=1)[:, None, None], np.eye(2))


def _middle_depths(depth: Array, pixels: Array) -> Array:
    """The median over each patch, since its very middle may be a hole or a tree."""
    steps = np.arange(-14, 15, 4)
    columns, rows = pixels.astype(int).T[..., None, None]
    samples = np.sort(depth[rows + steps[:, None], columns + steps].reshape(len(pixels), -1), axis=1)
    return np.asarray(samples[np.arange(len(pixels)), np.isfinite(samples).sum(axis=1) // 2])
