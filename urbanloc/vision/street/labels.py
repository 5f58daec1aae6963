"""Gives a building's id to each 3D point and to each patch of the posed photos, with no manual work."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.render import Mesh, Renderer
from urbanloc.vision.street.landmarks import observations_by_image
from urbanloc.vision.street.patches import Layout

CLUSTER_M = 16.0
MIN_POINTS = 12
"""Of a building, for it to be learned."""
FIRST_CLUSTER = 2**42
"""Ids from here on are those of clusters. The city model's are below 2**31."""

_RENDER_PX = 160
_CAMERA_HEIGHT_M = 2.0
_MAX_SHIFT_M, _CELL_M = 6.0, 0.5
_ON_WALL_M, _ON_WALL_SHARE = 2.0, 0.15
_MAX_DEPTH_SIGMA_M = 4.0


class Labels(NamedTuple):
    points: Array
    patches: list[Array]
    """For each photo. 0 is anything but a building."""


def label(scene: Reconstruction, covariance_roots: Array, mesh: Mesh, reach: float) -> Labels:
    """By the city model, within `reach` metres of each photo, and by clusters of points where it has nothing."""
    lowest_view = np.full(len(scene.points), np.inf)
    np.minimum.at(lowest_view, scene.seen_point, scene.centers[scene.seen_in, 2])
    is_sure = np.linalg.norm(covariance_roots.astype(np.float32), axis=(1, 2)) < _MAX_DEPTH_SIGMA_M
    is_raised = is_sure & (scene.points[:, 2] > lowest_view - 0.5)
    layouts = [Layout.of(scene.camera(image)) for image in range(len(scene.centers))]
    if len(mesh.ids):
        modelled = _rendered(scene, layouts, mesh, _shift(scene, scene.points[is_raised], mesh, reach), reach)
    else:
        modelled = Labels(
            np.zeros(len(scene.points), np.int64), [np.zeros(each.rows * each.columns, np.int64) for each in layouts]
        )
    points = np.where(
        is_raised & (modelled.points == 0), _clusters(scene.points, is_raised, modelled.points), modelled.points
    )
    ids, counts = np.unique(points, return_counts=True)
    learned = ids[counts >= MIN_POINTS]
    points[~np.isin(points, learned)] = 0
    for image, seen in enumerate(observations_by_image(scene)):
        seen, patches = seen[points[scene.seen_point[seen]] >= FIRST_CLUSTER], modelled.patches[image]
        at = layouts[image].patch_at(scene.pixels[seen] / scene.sizes[image])
        clustered = _most_common(at, points[scene.seen_point[seen]], len(patches))
        patches[:] = np.where(clustered > 0, clustered, patches * np.isin(patches, learned))
    return Labels(points, modelled.patches)


def _rendered(scene: Reconstruction, layouts: list[Layout], mesh: Mesh, shift: Array, reach: float) -> Labels:
    """A point is on the building that most of its views show at about its distance."""
    renderer, patches = Renderer(mesh=mesh, device="cpu"), []
    shown = np.zeros(len(scene.seen_in), np.int64)
    for image, seen in enumerate(observations_by_image(scene)):
        size = np.maximum(
            np.round(scene.sizes[image] * _RENDER_PX * layouts[image].sectors ** 0.5 / scene.sizes[image].max()), 1
        ).astype(int)
        camera, center = scene.camera(image).resized(*size.tolist()), scene.centers[image]
        views = renderer.render(camera, scene.rotations[image], center + shift, ("ids", "depth"), far=reach)
        columns, rows = (scene.pixels[seen] / scene.sizes[image] * size).astype(int).clip(0, size - 1).T
        depths = views.depth[0, rows, columns]
        gaps = np.linalg.norm(scene.points[scene.seen_point[seen]] - center, axis=1) - depths
        shown[seen] = views.ids[0, rows, columns] * (np.abs(gaps) < _ON_WALL_M + _ON_WALL_SHARE * depths)
        columns, rows = (layouts[image].middles() * size).astype(int).T
        patches.append(views.ids[0, rows, columns].astype(np.int64))
    return Labels(_most_common(scene.seen_point, shown, len(scene.points)), patches)


def _shift(scene: Reconstruction, raised: Array, mesh: Mesh, reach: float) -> Array:
    """What lays the map on the model. GPS leaves them metres apart, and more in height if their datums differ."""
    middle = scene.centers[:, :2].mean(axis=0)
    triangles = mesh.triangles - [*middle, 0]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    walls = triangles[np.abs(normals[:, 2]) < 0.3 * np.linalg.norm(normals, axis=1)]
    if not len(walls):
        return np.zeros(3)
    ids, number = np.unique(mesh.ids, return_inverse=True)
    bases = np.full(len(ids), np.inf)
    np.minimum.at(bases, number, triangles[..., 2].min(axis=1))
    nearest = KDTree(triangles[:, 0, :2]).query(scene.centers[:, :2] - middle)[1]
    rise = float(np.median(bases[number[nearest]] + _CAMERA_HEIGHT_M - scene.centers[:, 2]))

    half = np.abs(scene.centers[:, :2] - middle).max() + reach
    plan = np.zeros((round(2 * (half + _MAX_SHIFT_M) / _CELL_M) + 2,) * 2, np.uint8)

    def cells(xy: Array) -> Array:
        return np.asarray(((xy + half + _MAX_SHIFT_M) / _CELL_M).round(), np.int32)

    cv2.polylines(plan, list(cells(walls[..., :2])), True, 255)
    nearness = cv2.GaussianBlur(plan.astype(np.float32), (0, 0), 1.5)
    sample = raised[:: len(raised) // 2000 + 1, :2] - middle
    x, y = cells(sample[np.abs(sample).max(axis=1) < half]).T
    steps = np.indices((2 * round(_MAX_SHIFT_M / _CELL_M) + 1,) * 2).reshape(2, -1).T - round(_MAX_SHIFT_M / _CELL_M)
    fits = nearness[y + steps[:, 1:], x + steps[:, :1]].sum(axis=1) + 1
    # Along a straight street every shift fits as well, and the smallest should win.
    best = np.argmax(fits * (1 - 0.2 * np.linalg.norm(steps, axis=1) * _CELL_M / _MAX_SHIFT_M))
    return np.array([*steps[best] * _CELL_M, rise])


def _clusters(points: Array, is_raised: Array, modelled: Array) -> Array:
    """The points that stand above the street in one square of a fixed grid, so every tile and build agrees on the id.

    In a square that the model explains, what is left is trees and signs.
    """
    x, y = (np.floor(points[:, :2] / CLUSTER_M).astype(np.int64) % 2**21).T
    ids = FIRST_CLUSTER + x * 2**21 + y
    _, square = np.unique(ids, return_inverse=True)
    is_explained = np.bincount(square, modelled > 0) > 0.2 * np.bincount(square, is_raised)
    is_near_model = np.zeros(len(points), bool)
    if modelled.any():
        is_near_model = np.isfinite(
            KDTree(points[modelled > 0, :2]).query(points[:, :2], distance_upper_bound=CLUSTER_M / 2)[0]
        )
    return np.asarray(ids * ~(is_explained[square] | is_near_model))


def _most_common(groups: Array, values: Array, count: int) -> Array:
    """In each of `count` groups; 0 in an empty one."""
    kinds, numbers = np.unique(values, return_inverse=True)
    pairs, votes = np.unique(groups.astype(np.int64) * len(kinds) + numbers, return_counts=True)
    group, number = np.divmod(pairs[np.argsort(votes, kind="stable")], max(len(kinds), 1))
    winners = np.zeros(count, np.int64)
    winners[group] = kinds[number]
    return winners
