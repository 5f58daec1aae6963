"""Detections as rays, with the errors of their poses and their boxes, and ranges from the points inside them."""

import math

import numpy as np
import shapely

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.inputs import Detections, Points, Views
from urbanloc.vision.fusion.model import RAY, UNKNOWN
from urbanloc.vision.fusion.options import RAYS


def make_rays(views: Views, view: Array, directions: Array) -> Array:
    """Make `RAY`s from world directions (N, 3), with their views' sigmas. `fuse_rays` sets their origins."""
    rays = np.zeros(len(view), RAY)
    rays["view"], rays["fov"] = view, np.array([_field_of_view(camera) for camera in views.cameras])[views.camera[view]]
    rays["ahead"] = ahead = _unit(directions)
    rays["right"] = _unit(np.cross(ahead, (1e-9, 0, 1)))
    rays["up"] = np.cross(rays["right"], ahead)
    rays["right_rad"], rays["up_rad"] = views.heading_rad[view], views.tilt_rad[view]
    rays["origin_m"] = rays["origin_z_m"] = views.jitter_m[view]
    rays["size_sigma"] = rays["range_sigma"] = rays["prior_sigma"] = rays["max_range"] = UNKNOWN
    rays["width"] = rays["height"] = rays["foot_slope"] = rays["score"] = np.nan
    return rays


def back_project(views: Views, detections: Detections, priors: Array) -> Array:
    """Back-project each box to a `RAY`, with its angular size and sigmas. `priors` has a row for each detection."""
    count = len(detections.view)
    edges, truncated, pixel = np.empty((count, 5, 3)), np.empty((count, 2), bool), np.empty(count)
    for camera, rows in views.by_camera(detections.view):
        boxes = detections.boxes[rows] * np.tile((camera.width, camera.height), 2)
        edges[rows] = camera.rays(_edge_midpoints(boxes)).reshape(-1, 5, 3)
        margin = max(1.0, 0.002 * camera.width)
        truncated[rows] = (boxes[:, :2] < margin) | (boxes[:, 2:] > (camera.width - margin, camera.height - margin))
        truncated[rows, 0] &= _field_of_view(camera) < 6.28
        pixel[rows] = 1 / camera.focal
    middle, left, top, right, bottom = (edges @ views.rotations[detections.view]).transpose(1, 0, 2)

    # The middle of an upright object is not in the middle of its box: at equal distance over the ground it is.
    horizontal = np.hypot(top[:, :1], top[:, 1:2]), np.hypot(bottom[:, :1], bottom[:, 1:2])
    upright = ~priors["flat"] & (np.minimum(*horizontal)[:, 0] > 0.2) & (top[:, 2] > bottom[:, 2])
    top, bottom = (np.where(upright[:, None], end / r, end) for end, r in zip((top, bottom), horizontal, strict=True))
    middle = np.where(upright[:, None], (top + bottom) / 2, middle)
    width = np.maximum(np.linalg.norm(right - left, axis=1), pixel)
    span = np.where(upright, top[:, 2] - bottom[:, 2], np.linalg.norm(top - bottom, axis=1))
    height = np.maximum(span / np.linalg.norm(middle, axis=1), pixel)

    rays = make_rays(views, detections.view, middle)
    rays["label"] = np.where(detections.vague, 0, 1 + np.unique(detections.labels, return_inverse=True)[1])
    rays["side"] = np.where(detections.from_behind, -1, 1)
    for field, extent, is_truncated in (("right_rad", width, truncated[:, 0]), ("up_rad", height, truncated[:, 1])):
        fraction = np.where(is_truncated, 0.5, RAYS.box_sigma_fraction)
        rays[field] = np.sqrt(rays[field] ** 2 + (fraction * extent) ** 2 + (RAYS.box_sigma_px * pixel) ** 2)
    # From above or below, a solid's depth adds to its height in the image. Its width is a guess at that depth.
    bulk = np.where(upright & ~priors["faced"], width * np.abs(top[:, 2] + bottom[:, 2]) / 4, 0).clip(0, height / 2)
    size = np.where(priors["flat"], width, height - bulk)
    is_truncated = np.where(priors["flat"], truncated[:, 0], truncated[:, 1])
    rays["width"] = np.where(truncated[:, 0], np.nan, width)
    rays["height"] = np.where(truncated[:, 1], np.nan, height - bulk)
    rays["log_size"] = np.log(size)
    error = np.sqrt(priors["size_sigma"] ** 2 + ((RAYS.box_sigma_px * pixel) ** 2 + (0.6 * bulk) ** 2) / size**2)
    rays["size_sigma"] = np.where(is_truncated, 0.8, error)
    rays["score"] = detections.scores
    rays["log_prior"] = np.log(np.fmin(detections.scores / RAYS.sure_score, 1).clip(0.01))

    on_post = priors["headed"] & upright & (height > RAYS.post_aspect * width)
    has_foot = priors["flat"] | upright & priors["standing"] & (detections.boxes[:, 3] < 0.995)
    foot = np.where(priors["flat"][:, None], middle, bottom)
    rays["foot_slope"] = np.where(has_foot, -foot[:, 2] / np.hypot(*foot[:, :2].T).clip(1e-3), np.nan)
    rays[on_post] = _aim_at_heads(
        rays[on_post], views, top[on_post], width[on_post], height[on_post], detections.boxes[on_post, 1] < 0.01
    )
    return rays


def _aim_at_heads(rays: Array, views: Views, top: Array, width: Array, height: Array, is_cut: Array) -> Array:
    """Turn the rays of lamps that were boxed with their posts to the heads, where a box of the head alone points."""
    head = RAYS.head_aspect * width
    aimed = make_rays(views, rays["view"], top - np.outer(head / 2, (0, 0, 1)))
    for field in ("ahead", "right", "up"):
        rays[field] = aimed[field]
    # A head above the frame is somewhere over the box.
    rays["up_rad"] = np.hypot(
        aimed["up_rad"], np.hypot(head / 3, np.where(is_cut, 0.3, RAYS.head_sigma_fraction) * height)
    )
    rays["right_rad"] = np.hypot(rays["right_rad"], width / 6)
    rays["log_size"], rays["size_sigma"] = np.log(head), np.where(is_cut, 0.8, RAYS.head_size_sigma)
    return rays


def add_ranges(rays: Array, views: Views, detections: Detections, points: Points) -> None:
    """Set each ray's range to the lower quartile of the SfM points in its detection, since far ones are background."""
    detection, observation = find_points_inside(views, detections, points)
    offsets = points.positions[observation] - views.centers[detections.view[detection]]
    level = np.hypot(*rays["ahead"][detection, :2].T)
    ranges = np.where(level > 0.3, np.hypot(*offsets[:, :2].T) / level.clip(0.3), np.linalg.norm(offsets, axis=1))
    nearer = groups.quantiles(detection, ranges, 0.25, len(rays))
    known = nearer > 0
    rays["log_range"][known], rays["range_sigma"][known] = np.log(nearer[known]), RAYS.range_sigma


def find_points_inside(views: Views, detections: Detections, points: Points) -> tuple[Array, Array]:
    """Return index pairs of a detection and an observation inside its outline, or its box if it has none."""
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


def find_duplicates(detections: Detections, class_id: Array) -> Array:
    """Mask the boxes that non-maximum suppression removes, within each class and view. Specific labels win."""
    key = detections.view * (class_id.max() + 1) + class_id
    a, b = groups.join(key, key)
    first, second = detections.boxes[a], detections.boxes[b]
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    intersection = sides.clip(0).prod(axis=1)
    areas = (detections.boxes[:, 2:] - detections.boxes[:, :2]).prod(axis=1)
    rank = np.argsort(np.lexsort((-np.nan_to_num(detections.scores), detections.vague)))
    suppressed = (intersection > RAYS.duplicate_iou * (areas[a] + areas[b] - intersection)) & (rank[a] > rank[b])
    return np.bincount(a[suppressed], minlength=len(class_id)) > 0


def _edge_midpoints(boxes: Array) -> Array:
    left, top, right, bottom = boxes.T
    x, y = (left + right) / 2, (top + bottom) / 2
    return np.stack([x, y, left, y, x, top, right, y, x, bottom], axis=1)


def _field_of_view(camera: Camera) -> float:
    angle = camera.width / camera.lens[0]
    return min(angle, math.tau) if camera.projection == SPHERICAL else min(angle, math.pi)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
