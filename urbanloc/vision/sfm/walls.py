"""Finds the walls among a reconstruction's points, as vertical planes, and those of a surface model."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.similarity import group_means


class WallOptions(NamedTuple):
    min_rise_m: float = 0.3  # Above the cameras. Cars, fences and most hedges are lower.
    max_range_m: float = 45.0  # From the nearest camera. Farther points are too poorly triangulated.
    ray_rad: float = 7e-4  # The error of a keypoint's ray: half a pixel at a usual focal length.
    max_depth_sigma_m: float = 0.5  # Points that are smeared along their rays would make a tree look like a wall.
    voxel_m: float = 0.3  # Points are thinned to this, so that a leafy tree does not outvote a bare wall.
    radius_m: float = 5.0  # Half of the longest piece, which is short enough to be rigid.
    directions: int = 72  # Of the Hough transform. A step moves a piece's end by `tolerance_m`.
    tolerance_m: float = 0.2  # From the plane. This takes in the depth of windows.
    margin_m: float = 1.0  # The space on either side of the plane, which a tree fills and a wall leaves empty.
    min_share: float = 0.5  # Of the points within that margin. A bush has a fifth of them in the plane.
    max_gap_m: float = 2.0  # Between the windows of one wall. Across a wider gap, a line would join a wall to a tree.
    min_points: int = 12  # After thinning.
    min_length_m: float = 2.5  # A sign or a trunk is narrower.
    min_height_m: float = 1.0  # Between the quantiles of 15 and 85%. Eaves and the top of a hedge are flatter.


class SurfaceOptions(NamedTuple):
    min_height_m: float = 3.0  # Of a building, above the ground.
    max_curvature_m: float = 0.25  # Of a roof, from one cell to the next. Crowns of trees are rougher.
    min_smooth_share: float = 0.6  # Of the cells just behind a wall.
    widest_m: float = 40.0  # With no ground model, what is narrower than this stands on the ground.
    tolerance_cells: float = 1.6  # Of the simplified outline, which is just over the steps of a diagonal.
    min_length_m: float = 4.0  # A crown's outline has few straight pieces as long.


OPTIONS, SURFACE = WallOptions(), SurfaceOptions()

WALL = np.dtype(
    [
        ("center", "c16"),  # In plan, as x + yj, like the other complex numbers here.
        ("normal", "c16"),  # Toward the cameras.
        ("half_length", "f8"),
        ("height", "f8"),  # Of its middle.
        ("image", "i8"),  # The nearest that saw its middle.
    ]
)


def in_plan(points: Array) -> Array:
    return np.asarray(points[..., 0] + 1j * points[..., 1])


def wall_offsets(walls: Array, mapped: Array, displacements: Array | float = 0.0) -> tuple[Array, Array, Array]:
    """Returns how far each wall lies before its mapped one, the length of their overlap, and the angle between them."""
    local = (walls["center"] - mapped["center"] + displacements) * mapped["normal"].conj()
    shorter = np.minimum(walls["half_length"], mapped["half_length"])
    overlaps = (walls["half_length"] + mapped["half_length"] - np.abs(local.imag)).clip(0, 2 * shorter)
    return local.real, overlaps, np.angle(walls["normal"] / mapped["normal"])


def find_walls(model: Reconstruction) -> Array:
    """Returns pieces of `WALL`, by a local Hough transform in plan. The model must be level and in metres."""
    ranges = np.linalg.norm(model.points[model.seen_point] - model.centers[model.seen_in], axis=1)
    order = np.lexsort((ranges, model.seen_point))
    nearest = order[np.unique(model.seen_point[order], return_index=True)[1]]
    points, image = model.points[model.seen_point[nearest]], model.seen_in[nearest]
    keep = (points[:, 2] > model.centers[image, 2] + OPTIONS.min_rise_m) & (ranges[nearest] < OPTIONS.max_range_m)
    rays = (model.points[model.seen_point] - model.centers[model.seen_in]) / ranges[:, None]
    spread = np.sqrt((1 - (group_means(rays, model.seen_point) ** 2).sum(axis=1)).clip(1e-12))
    keep &= (
        ranges[nearest] * OPTIONS.ray_rad / spread / np.sqrt(np.bincount(model.seen_point)) < OPTIONS.max_depth_sigma_m
    )
    if keep.sum() < OPTIONS.min_points:
        return np.zeros(0, WALL)
    _, first, voxel = np.unique(points[keep] // OPTIONS.voxel_m, axis=0, return_index=True, return_inverse=True)
    points, image = group_means(points[keep], voxel.ravel()), image[keep][first]
    plan, tree = in_plan(points), KDTree(points[:, :2])
    _, seeds, sizes = np.unique(points[:, :2] // (2 * OPTIONS.voxel_m), axis=0, return_index=True, return_counts=True)
    turns = np.exp(-1j * np.pi * np.arange(OPTIONS.directions) / OPTIONS.directions)
    candidates = []
    for seed in seeds[sizes > 1]:
        near = np.array(tree.query_ball_point(points[seed, :2], OPTIONS.radius_m, return_sorted=True))
        sample = plan[near[:: 1 + len(near) // 300]] - plan[seed]
        across = np.abs((sample * turns[:, None]).imag)
        inside, around = (across < OPTIONS.tolerance_m).sum(axis=1), (across < OPTIONS.margin_m).sum(axis=1)
        contrast = inside - around * OPTIONS.tolerance_m / OPTIONS.margin_m
        best = contrast.argmax()
        candidates.append((contrast[best] * len(near) / len(sample), seed, turns[best].conj(), near))
    walls, is_free = [], np.ones(len(plan), bool)
    for _, seed, direction, near in sorted(candidates, key=lambda candidate: -candidate[0]):
        near = near[is_free[near]]
        if is_free[seed] and (fitted := _fit_plane(plan[near], points[near, 2], plan[seed], direction)):
            center, direction, half_length, inliers, claimed = fitted
            middle = near[inliers][np.abs(plan[near[inliers]] - center).argmin()]
            sides = ((in_plan(model.centers[image[near[inliers]]]) - center) / direction).imag
            normal = 1j * direction * (np.sign(np.median(sides)) or 1)
            walls.append((center, normal, half_length, points[near[inliers], 2].mean(), image[middle]))
            is_free[near[claimed]] = False
    return np.array(walls, WALL)


def _fit_plane(
    plan: Array, heights: Array, center: complex, direction: complex
) -> tuple[complex, complex, float, Array, Array] | None:
    """Refines a line by total least squares. Returns its middle, direction and half length, the mask of its inliers
    and that of the points in its margin, or None unless they are a wall.
    """
    for _ in range(3):
        local = (plan - center) / direction
        inliers = _longest_run(local.real, np.abs(local.imag) < OPTIONS.tolerance_m)
        if inliers.sum() < OPTIONS.min_points:
            return None
        center = plan[inliers].mean()
        direction = np.exp(0.5j * np.angle(((plan[inliers] - center) ** 2).sum()))
    local = (plan - center) / direction
    start, end = np.quantile(local.real[inliers], (0.03, 0.97))
    claimed = (np.abs(local.imag) < OPTIONS.margin_m) & (local.real > start - 0.3) & (local.real < end + 0.3)
    is_wall = (
        end - start >= OPTIONS.min_length_m
        and np.ptp(np.quantile(local.real[inliers], (0.15, 0.85))) >= OPTIONS.min_length_m / 2
        and np.ptp(np.quantile(heights[inliers], (0.15, 0.85))) >= OPTIONS.min_height_m
        and inliers.sum() >= OPTIONS.min_share * claimed.sum()
    )
    if not is_wall:
        return None
    return center + direction * (start + end) / 2, direction, (end - start) / 2, inliers, claimed | inliers


def _longest_run(along: Array, inliers: Array) -> Array:
    """Splits the inliers of a line at its gaps, and masks the part that has the most."""
    order = np.flatnonzero(inliers)[np.argsort(along[inliers])]
    run = np.cumsum(np.diff(along[order], prepend=-np.inf) > OPTIONS.max_gap_m)
    return np.isin(np.arange(len(along)), order[run == np.bincount(run, minlength=1).argmax()])


def surface_walls(surface: Array, ground: Array | None, cell_m: float) -> Array:
    """Returns (W, 2) ends of the straight edges of smooth roofs, with the roof on their left, in metres from the north
    west corner. The rasters have north up, and NaN where they have no value.
    """
    import cv2

    known = np.isfinite(surface)
    surface = np.where(known, surface, np.nanmin(surface))
    opened = ndimage.grey_opening(np.where(known, surface, surface.max()), round(SURFACE.widest_m / cell_m))
    is_high = surface - (opened if ground is None else np.where(np.isfinite(ground), ground, opened))
    is_high = ndimage.binary_opening(is_high > SURFACE.min_height_m, np.ones((3, 3)))
    is_smooth = np.abs(surface - ndimage.uniform_filter(surface, 3)) < SURFACE.max_curvature_m / 2
    walls = []
    for contour in cv2.findContours(is_high.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        corners = in_plan(cv2.approxPolyDP(contour, SURFACE.tolerance_cells, closed=True)[:, 0])
        outline = in_plan(contour[:, 0])
        for start, end in zip(corners, np.roll(corners, -1), strict=True):
            if (length := abs(end - start)) * cell_m < SURFACE.min_length_m:
                continue
            direction = (end - start) / length
            local = (outline - start) / direction
            edge = outline[
                (np.abs(local.imag) <= SURFACE.tolerance_cells) & (np.abs(local.real - length / 2) < length / 2 - 1)
            ]
            center, fitted = edge.mean(), np.exp(0.5j * np.angle(((edge - edge.mean()) ** 2).sum()))
            direction = fitted * np.sign((fitted / direction).real)
            # Rows count downward, so the roof lies toward -j. The edge of the data is no wall.
            behind, before = (_sample(mask, edge + side * direction) for mask, side in ((is_smooth, -3j), (known, 2j)))
            if behind.mean() >= SURFACE.min_smooth_share and before.all():
                outward = 0.5j * direction * max(abs(direction.real), abs(direction.imag))
                ends = center + outward + direction * (np.array([start, end] - center) / direction).real
                walls.append((ends + 0.5 + 0.5j).conj() * cell_m)
    return np.array(walls, complex).reshape(-1, 2)


def _sample(mask: Array, cells: Array) -> Array:
    return np.asarray(ndimage.map_coordinates(mask.astype(np.uint8), [cells.imag.round(), cells.real.round()], order=0))
