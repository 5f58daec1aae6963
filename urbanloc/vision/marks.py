"""Locates an object from pixels that a person marked: by triangulation, or by a plane sweep along one ray."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from urbanloc.errors import InputError
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

MARK_SIGMA_PX = 2.0  # A person clicks about this near to the point that they mean.
MARK_SIGMA_SIZE = 0.08  # A mark also misses the centre by this fraction of the object's size.
MAX_RESIDUAL = 4.0  # In sigmas. Rays that pass farther from their point show different things.
MAX_SIGMA_M = 2.5  # Fusion drops an object that is placed no better, too.
MIN_PARALLAX_DEG = 1.5  # Nearly parallel rays cannot tell depths apart.
RANGES_M = np.geomspace(1.5, 45, 280)  # The depths of the sweep, about 1.2% apart.
MIN_CORRELATION = 0.7  # At least one other photo must match this well.
CHANCE_CORRELATION = 0.45  # Unrelated patches of a street often correlate this well.
MAX_RIVAL = 0.7  # A match is ambiguous if another depth scores this fraction of it.
RIVAL_DEPTH = 0.15  # Depths that differ by less than this fraction are the same match.
MIN_MATCH_PX = 16  # A smaller patch matches by chance.
_GRID = np.stack(np.meshgrid(*[np.linspace(-0.6, 0.6, 19)] * 2), axis=2).reshape(-1, 2)  # In sizes of the object.
_WEIGHTS = np.exp(-(_GRID**2).sum(axis=1) / (2 * 0.35**2))  # The rim of a patch is mostly background.


@dataclass(frozen=True)
class Shape:
    width_m: float
    height_m: float
    """Of a flat object, its length on the ground."""
    is_flat: bool = False

    def outline(self, centers: Array, seen_from: Array, steps: Array) -> Array:
        """Return points (N, S, 3) at (S, 2) `steps` of its width and height, on the ground or facing the viewer."""
        ahead = (centers - seen_from) * (1, 1, 0)
        ahead /= np.linalg.norm(ahead, axis=1, keepdims=True).clip(1e-9)
        right, up = np.cross(ahead, (0, 0, 1)), ahead if self.is_flat else np.array([[0.0, 0.0, 1.0]])
        across, along = (steps * (self.width_m, self.height_m)).T[..., None]
        return np.asarray(centers[:, None] + across * right[:, None] + along * up[:, None])


_SHAPES = {
    "traffic_sign": Shape(0.6, 0.6),
    "traffic_light": Shape(0.4, 1.0),
    "street_light": Shape(0.7, 0.6),  # The lamp without its post.
    "pole": Shape(0.4, 3.0),
    "bench": Shape(1.6, 0.9),
    "trash_can": Shape(0.5, 0.9),
    "fire_hydrant": Shape(0.4, 0.8),
    "bollard": Shape(0.25, 0.9),
    "advertisement": Shape(1.5, 1.5),
    "manhole": Shape(0.75, 0.75, is_flat=True),
    "catch_basin": Shape(0.5, 0.5, is_flat=True),
    "water_valve": Shape(0.25, 0.25, is_flat=True),
}


def shape_of(name: str, size_m: float | None = None) -> Shape:
    """Return a class's usual shape, scaled so that its longer side is `size_m`."""
    usual = _SHAPES.get(name, Shape(0.8, 0.8))
    scale = size_m / max(usual.width_m, usual.height_m) if size_m else 1.0
    return Shape(scale * usual.width_m, scale * usual.height_m, usual.is_flat)


@dataclass(frozen=True)
class View:
    camera: Camera
    rotation: Array  # `cam_from_world`.
    center: Array
    jitter_m: float  # The errors of its pose against its neighbours' poses.
    attitude_rad: float

    def ray(self, pixel: Array) -> Array:
        return np.asarray(self.camera.rays(pixel)[0] @ self.rotation)

    def project(self, points: Array) -> Array:
        """Return the pixels (..., 2) of points (..., 3), which are NaN far outside the field of view."""
        return self.camera.pixels((points - self.center) @ self.rotation.T).reshape(*points.shape[:-1], 2)

    def box(self, point: Array, pixel: Array, shape: Shape) -> Array:
        """Return the box around `pixel` of an object at `point`, in fractions of the image."""
        ends = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])
        offsets = np.nan_to_num(self.project(shape.outline(point[None], self.center, ends))[0] - self.project(point))
        size = np.array([self.camera.width, self.camera.height])
        half = np.abs((offsets + size / 2) % size - size / 2).max(axis=0).clip(2)  # Across a panorama's seam too.
        return np.asarray((np.concatenate([pixel - half, pixel + half]) / np.tile(size, 2)).clip(0, 1))


def triangulate(views: Sequence[View], pixels: Array, shape: Shape) -> tuple[Array, float] | None:
    """Return the point nearest the rays and its horizontal sigma, or None where they have too little parallax."""
    rays = np.array([view.ray(pixel) for view, pixel in zip(views, pixels, strict=True)])
    if (rays @ rays.T).min() > np.cos(np.radians(MIN_PARALLAX_DEG)):
        return None
    centers = np.array([view.center for view in views])
    angles = np.array([np.hypot(view.attitude_rad, MARK_SIGMA_PX / view.camera.focal) for view in views])
    offsets = np.hypot([view.jitter_m for view in views], MARK_SIGMA_SIZE * min(shape.width_m, shape.height_m))
    across, ranges = np.eye(3) - rays[:, :, None] * rays[:, None], np.ones(len(rays))
    for _ in range(3):
        sigmas = np.hypot(angles * ranges, offsets)
        information = across / sigmas[:, None, None] ** 2
        covariance = np.linalg.inv(information.sum(axis=0))
        point = centers[0] + covariance @ np.einsum("nij,nj->i", information, centers - centers[0])
        ranges = ((point - centers) * rays).sum(axis=1)
    misses = np.linalg.norm(np.einsum("nij,nj->ni", across, point - centers), axis=1)
    if ranges.min() < 0.5 or (misses / sigmas).max() > MAX_RESIDUAL:
        raise InputError(
            "The marks do not show one point. Mark the same point of the same object in each photo, as X from the "
            "left and Y from the top."
        )
    sigma_m = float(np.sqrt(covariance[0, 0] + covariance[1, 1]))
    return (point, sigma_m) if sigma_m <= MAX_SIGMA_M else None


def sweep(views: Sequence[View], images: Sequence[Array], pixel: Array, shape: Shape) -> dict[int, Array]:
    """Search the epipolar lines of a pixel in the first view, by normalized cross-correlation over depth.

    The other views come nearest first, and the first that sees the point must agree.
    Return its pixel in each view that matches at the best depth, or nothing if no depth stands out.
    """
    points = views[0].center + RANGES_M[:, None] * views[0].ray(pixel)
    correlations = correlate(views, images, points, shape)
    for view, row in zip(views, correlations, strict=True):
        toward = points - view.center
        cosines = toward @ views[0].ray(pixel) / np.linalg.norm(toward, axis=1)
        row[cosines > np.cos(np.radians(MIN_PARALLAX_DEG))] = 0
    scores = ((correlations - CHANCE_CORRELATION).clip(0) ** 2).sum(axis=0)
    best = scores.argmax()
    rival = scores[np.abs(np.log(RANGES_M / RANGES_M[best])) > RIVAL_DEPTH].max()
    matches = np.flatnonzero(correlations[:, best] >= MIN_CORRELATION).tolist()
    nearest = correlations[correlations[:, best] != 0, best][:1]
    size_px = views[0].camera.focal * max(shape.width_m, shape.height_m) / RANGES_M[best]
    if rival >= MAX_RIVAL * scores[best] or not matches or nearest < CHANCE_CORRELATION or size_px < MIN_MATCH_PX:
        return {}
    return {0: pixel} | {index: views[index].project(points[best]) for index in matches}


def correlate(views: Sequence[View], images: Sequence[Array], points: Array, shape: Shape) -> Array:
    """Return the correlation (V, N) of each view with the first, on the object's plane at each point. 0 is unseen."""
    grid, patches = shape.outline(points, views[0].center, _GRID), []
    for view, image in zip(views, images, strict=True):
        pixels = view.project(grid)
        is_seen = view.camera.sees(pixels).mean(axis=1) > 0.8
        sources = np.nan_to_num(pixels * (image.shape[1] / view.camera.width) - 0.5).astype(np.float32)
        smooth = cv2.GaussianBlur(image, (0, 0), 0.8)
        values = cv2.remap(smooth, sources[..., 0], sources[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        centred = values - np.average(values, axis=1, weights=_WEIGHTS)[:, None]
        weighted = (centred * np.sqrt(_WEIGHTS / _WEIGHTS.sum())[:, None]).reshape(len(points), -1)
        # The added grey levels keep the noise of a blank patch from matching.
        patches.append(is_seen[:, None] * weighted / np.hypot(np.linalg.norm(weighted, axis=1, keepdims=True), 3))
    return np.asarray(np.einsum("nk,vnk->vn", patches[0], np.array(patches)))
