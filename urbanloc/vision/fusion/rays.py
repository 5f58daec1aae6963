"""Detections as rays, with the errors of their poses and their boxes, and ranges from the points inside them."""

import math

import numpy as np
import shapely

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.inputs import Detections, Points, Views
from urbanloc.vision.fusion.model import RAY, UNKNOWN

_EDGE_PX = 1.5
_EDGE_FRACTION = 0.08
_POINT_RANGE_ERROR = 0.05
_TWIN_OVERLAP = 0.7


def rays_along(views: Views, view: Array, directions: Array) -> Array:
    """Rays with the errors of their views, and nothing known of size or range. Origins are set by `fuse_rays`."""
    rays = np.zeros(len(view), RAY)
    rays["view"], rays["field"] = view, np.array([_field(camera) for camera in views.cameras])[views.camera[view]]
    rays["ahead"] = ahead = _unit(directions)
    rays["right"] = _unit(np.cross(ahead, (1e-9, 0, 1)))
    rays["up"] = np.cross(rays["right"], ahead)
    rays["right_rad"], rays["up_rad"] = views.heading_rad[view], views.tilt_rad[view]
    rays["origin_m"] = rays["origin_z_m"] = views.jitter_m[view]
    rays["size_error"] = rays["range_error"] = rays["usual_error"] = rays["reach"] = UNKNOWN
    rays["width"] = rays["height"] = np.nan
    return rays


def rays_of(views: Views, detections: Detections, shapes: Array) -> Array:
    """`shapes` has a row for each detection."""
    count = len(detections.view)
    edges, cut, pixel = np.empty((count, 5, 3)), np.empty((count, 2), bool), np.empty(count)
    for camera, rows in views.by_camera(detections.view):
        boxes = detections.boxes[rows] * np.tile((camera.width, camera.height), 2)
        edges[rows] = camera.rays(_edge_middles(boxes)).reshape(-1, 5, 3)
        margin = max(1.0, 0.002 * camera.width)
        cut[rows] = (boxes[:, :2] < margin) | (boxes[:, 2:] > (camera.width - margin, camera.height - margin))
        cut[rows, 0] &= _field(camera) < 6.28
        pixel[rows] = 1 / camera.focal
    middle, left, top, right, bottom = (edges @ views.rotations[detections.view]).transpose(1, 0, 2)

    # The middle of an upright thing is not in the middle of its box: at equal distance over the ground it is.
    reach = np.hypot(top[:, :1], top[:, 1:2]), np.hypot(bottom[:, :1], bottom[:, 1:2])
    upright = ~shapes["flat"] & (np.minimum(*reach)[:, 0] > 0.2) & (top[:, 2] > bottom[:, 2])
    top, bottom = (np.where(upright[:, None], end / r, end) for end, r in zip((top, bottom), reach, strict=True))
    middle = np.where(upright[:, None], (top + bottom) / 2, middle)
    width = np.maximum(np.linalg.norm(right - left, axis=1), pixel)
    span = np.where(upright, top[:, 2] - bottom[:, 2], np.linalg.norm(top - bottom, axis=1))
    height = np.maximum(span / np.linalg.norm(middle, axis=1), pixel)

    rays = rays_along(views, detections.view, middle)
    rays["label"] = np.where(detections.vague, 0, 1 + np.unique(detections.labels, return_inverse=True)[1])
    rays["side"] = np.where(detections.from_behind, -1, 1)
    for field, extent, is_cut in (("right_rad", width, cut[:, 0]), ("up_rad", height, cut[:, 1])):
        fraction = np.where(is_cut, 0.5, _EDGE_FRACTION)
        rays[field] = np.sqrt(rays[field] ** 2 + (fraction * extent) ** 2 + (_EDGE_PX * pixel) ** 2)
    # From above or below, a solid's depth adds to its height in the image. Its width is a guess at that depth.
    bulk = np.where(upright & ~shapes["faced"], width * np.abs(top[:, 2] + bottom[:, 2]) / 4, 0).clip(0, height / 2)
    size, is_cut = np.where(shapes["flat"], width, height - bulk), np.where(shapes["flat"], cut[:, 0], cut[:, 1])
    rays["width"], rays["height"] = np.where(cut[:, 0], np.nan, width), np.where(cut[:, 1], np.nan, height - bulk)
    rays["log_size"] = np.log(size)
    error = np.sqrt(shapes["size_error"] ** 2 + ((_EDGE_PX * pixel) ** 2 + (0.6 * bulk) ** 2) / size**2)
    rays["size_error"] = np.where(is_cut, 0.8, error)
    return rays


def add_ranges(rays: Array, views: Views, detections: Detections, points: Points) -> None:
    """The nearer points inside a detection are the likelier to lie on it."""
    detection, observation = points_inside(views, detections, points)
    offsets = points.positions[observation] - views.centers[detections.view[detection]]
    level = np.hypot(*rays["ahead"][detection, :2].T)
    ranges = np.where(level > 0.3, np.hypot(*offsets[:, :2].T) / level.clip(0.3), np.linalg.norm(offsets, axis=1))
    nearer = groups.quantiles(detection, ranges, 0.25, len(rays))
    known = nearer > 0
    rays["log_range"][known], rays["range_error"][known] = np.log(nearer[known]), _POINT_RANGE_ERROR


def points_inside(views: Views, detections: Detections, points: Points) -> tuple[Array, Array]:
    """Pairs of a detection and an observation inside its outline, or inside its box if it has none."""
    sizes = np.array([(camera.width, camera.height) for camera in views.cameras])[views.camera]
    places = points.pixels / sizes[points.view]
    keys = np.concatenate([4 * points.view + places[:, 0], 4 * points.view + places[:, 0] + 1])  # Past a seam too.
    order = np.argsort(keys, kind="stable")
    starts, stops = np.searchsorted(keys[order], 4 * detections.view + detections.boxes[:, [0, 2]].T)
    detection, observation = [np.zeros(0, int)], [np.zeros(0, int)]
    for index in np.flatnonzero(stops > starts).tolist():
        laps, found = np.divmod(order[starts[index] : stops[index]], len(places))
        x, y = places[found, 0] + laps, places[found, 1]
        inside = (y >= detections.boxes[index, 1]) & (y <= detections.boxes[index, 3])
        if inside.any() and (outline := detections.outlines[index]) is not None and len(outline) >= 6:
            inside[inside] = shapely.contains_xy(shapely.polygons(np.reshape(outline, (-1, 2))), x[inside], y[inside])
        observation.append(found[inside])
        detection.append(np.full(inside.sum(), index))
    return np.concatenate(detection), np.concatenate(observation)


def repeats(detections: Detections, kind: Array) -> Array:
    """Whether each detection boxes the same thing as a better one of its class, as a sign's typed and untyped do."""
    key = detections.view * (kind.max() + 1) + kind
    a, b = groups.join(key, key)
    first, second = detections.boxes[a], detections.boxes[b]
    shared = (np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(axis=1)
    areas = (detections.boxes[:, 2:] - detections.boxes[:, :2]).prod(axis=1)
    rank = np.argsort(np.lexsort((-np.nan_to_num(detections.scores), detections.vague)))
    twins = (shared > _TWIN_OVERLAP * (areas[a] + areas[b] - shared)) & (rank[a] > rank[b])
    return np.bincount(a[twins], minlength=len(kind)) > 0


def _edge_middles(boxes: Array) -> Array:
    left, top, right, bottom = boxes.T
    x, y = (left + right) / 2, (top + bottom) / 2
    return np.stack([x, y, left, y, x, top, right, y, x, bottom], axis=1)


def _field(camera: Camera) -> float:
    angle = camera.width / camera.lens[0]
    return min(angle, math.tau) if camera.projection == SPHERICAL else min(angle, math.pi)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
