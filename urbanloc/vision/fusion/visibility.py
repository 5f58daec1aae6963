"""Visibility reasoning: the drives that detected each hypothesis, those that should have, and its prior odds."""

from dataclasses import dataclass

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.coverage import STREET_M
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.appearance import distance_outside
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.inputs import Points, Views
from urbanloc.vision.fusion.options import VISIBILITY


@dataclass(frozen=True)
class Visibility:
    """A row for each hypothesis and each drive that detected it, or had its place in view."""

    obj: Array
    drive: Array
    seconds: Array
    log_odds: Array  # The log-likelihood ratio of the drive's detections, with the object there and without.
    clear_views: Array  # Among the views that missed it, those with a clear line of sight less the occluded.
    is_near: Array  # The drive went down its street, and did not only look in from a crossing.


def compute_visibility(
    objects: Hypotheses, rays: Array, views: Views, drives: Drives, priors: Array, searched: Array, points: Points
) -> Visibility:
    """Score each drive's detections and misses of each hypothesis. `drives` has the corrected centres."""
    count, drive_count = len(objects), drives.count
    obj, view = objects.member_of, rays["view"][objects.members]
    log_ratios = objects.log_ratios.clip(0) * drives.is_keyframe[view]
    total = groups.sums(obj, log_ratios, count)
    log_ratios = log_ratios * (1 - objects.penalty / total.clip(1e-9))[obj]
    missed, missed_in, recall = _find_missed_detections(objects, rays, views, drives, priors, searched)

    keys = np.concatenate([obj * drive_count + drives.drive[view], missed * drive_count + drives.drive[missed_in]])
    keys, row = np.unique(keys, return_inverse=True)
    hits, misses = np.split(row, [len(obj)])
    support, miss_score = groups.sums(hits, log_ratios, len(keys)), groups.sums(misses, np.log1p(-recall), len(keys))
    # A drive that saw it once or twice had a line of sight, and so must answer for its other views.
    score = support + np.maximum(VISIBILITY.miss_weight * miss_score, VISIBILITY.min_miss_score)
    lines = _lines_of_sight(objects.positions[missed] - drives.centers[missed_in], missed_in, views, points)
    passed, by = _close_passes(objects, rays, drives)
    return Visibility(
        obj=keys // drive_count,
        drive=keys % drive_count,
        seconds=groups.quantiles(row, views.seconds[np.concatenate([view, missed_in])], 0.5, len(keys)),
        log_odds=np.clip(np.logaddexp(score, np.log(VISIBILITY.occlusion_rate)), None, VISIBILITY.max_drive_score),
        clear_views=groups.sums(misses, lines, len(keys)),
        is_near=np.isin(keys, passed * drive_count + by),
    )


def prior_log_odds(objects: Hypotheses, rays: Array, drives: Drives, priors: Array, above_ground: Array) -> Array:
    """Return each hypothesis's prior log odds, from its size, its height and whether it stands in a lane."""
    crossings = _count_lane_crossings(objects, rays, drives)
    lane = VISIBILITY.lane_score * ((~priors["flat"] & (above_ground < VISIBILITY.vehicle_height_m)) * crossings)
    lane += np.where(objects.ray_counts == 1, VISIBILITY.lone_score, 0)
    return np.asarray(VISIBILITY.prior_score + _plausibility(objects, rays, priors, above_ground) + lane)


def _close_passes(objects: Hypotheses, rays: Array, drives: Drives) -> tuple[Array, Array]:
    """Pair each hypothesis with the drives that came within a street's width, or about as near as any sighting."""
    limit = np.maximum(STREET_M, groups.quantiles(objects.member_of, objects.ranges(rays), 0, len(objects)) + 3)
    centers, drive = drives.centers[drives.is_sampled], drives.drive[drives.is_sampled]
    obj, view = groups.radius_pairs(objects.positions[:, :2], centers[:, :2], 2 * STREET_M)
    close = np.linalg.norm(objects.positions[obj] - centers[view], axis=1) < limit[obj]
    return obj[close], drive[view[close]]


def _lines_of_sight(toward: Array, view: Array, views: Views, points: Points) -> Array:
    """Return 1 where a view's 3D points show the line to be clear, -1 where they block it, and 0 if there are none."""
    relevant = np.isin(points.view, view)
    seen_in = points.view[relevant]
    offsets = points.positions[relevant] - views.centers[seen_in]
    distance, depth = (np.linalg.norm(each, axis=1) for each in (toward, offsets))
    lines = np.column_stack([toward / distance[:, None], view])
    bearings = np.column_stack([offsets / depth[:, None], seen_in])
    line, point = groups.knn_pairs(lines, bearings, VISIBILITY.sight_cone_rad, 3)
    votes = np.sign(depth[point] - distance[line] + VISIBILITY.occluder_margin_m)
    return np.asarray(np.sign(groups.sums(line, votes, len(view))))


def _find_missed_detections(
    objects: Hypotheses, rays: Array, views: Views, drives: Drives, priors: Array, searched: Array
) -> tuple[Array, Array, Array]:
    """Return each hypothesis and view that had it in sight and did not detect it, and the detection probability."""
    count, members = len(objects), objects.members
    to_camera = rays["origin"][members] - objects.positions[objects.member_of]
    ranges = np.linalg.norm(to_camera, axis=1)
    class_count = rays["class_id"].max() + 1
    median_range = groups.quantiles(objects.member_of, ranges, 0.5, count)
    max_range = np.maximum(objects.detection_ranges(rays)[objects.class_id], median_range)

    observers = np.flatnonzero(drives.is_sampled & (views.heading_rad < 0.05))
    obj, view = groups.radius_pairs(objects.positions[:, :2], drives.centers[observers, :2], max_range.max())
    view = observers[view]
    toward = objects.positions[obj] - drives.centers[view]
    distance = np.linalg.norm(toward, axis=1)
    # Another drive's view is known to have had a clear line of sight only where some sighting had one.
    clear = np.zeros((count, VISIBILITY.sectors))
    for beside in (-1, 0, 1):
        np.maximum.at(clear, (objects.member_of, (_sector(to_camera) + beside) % VISIBILITY.sectors), ranges + 2)
    keep = distance < clear[obj, _sector(-toward)]
    front = groups.sums(objects.member_of, to_camera / ranges[:, None], count)
    from_the_front = (front[obj] * toward).sum(axis=1) < -0.7 * distance * np.linalg.norm(front, axis=1)[obj]
    detected_by = objects.member_of * drives.count + drives.drive[rays["view"][members]]
    saw_it = np.isin(obj * drives.count + drives.drive[view], detected_by)
    keep |= saw_it & (from_the_front | ~priors["faced"][obj])
    keep &= (distance < max_range[obj]) & (distance > 3)
    keep &= searched[view, objects.class_id[obj]]
    obj, view, toward = obj[keep], view[keep], toward[keep]
    in_frame = is_in_frame(views, view, toward)
    obj, view = obj[in_frame], view[in_frame]

    # Each drive's detector is measured on the other objects of the class.
    span = len(drives.drive)
    hit = np.isin(obj * span + view, objects.member_of * span + rays["view"][members])
    detector, pair = (
        np.unique(key, return_inverse=True)[1]
        for key in (drives.drive[view] * class_count + objects.class_id[obj], drives.drive[view] * count + obj)
    )
    hits, tries = (np.bincount(detector, x)[detector] - np.bincount(pair, x)[pair] for x in (hit, np.ones(len(hit))))
    recall = ((hits + 2) / (tries + 4)).clip(0, 0.8)
    return obj[~hit], view[~hit], recall[~hit]


def unseen_approach(objects: Hypotheses, rays: Array, views: Views, drives: Drives, searched: Array) -> Array:
    """Return the ratio of each hypothesis's nearest sighting to the range of the nearest view that should have one.

    That view is in the same drive, on the same side. What is real is easier to detect as the camera comes nearer.
    """
    ranges = objects.ranges(rays)
    is_nearest = groups.is_max(objects.member_of, -ranges)
    order = np.argsort(objects.member_of[is_nearest])
    nearest, sighting = ranges[is_nearest][order], rays[objects.members[is_nearest][order]]
    observers = np.flatnonzero(drives.is_keyframe & (views.heading_rad < 0.05))
    obj, view = groups.radius_pairs(objects.positions, drives.centers[observers], nearest.max(initial=0))
    view = observers[view]
    toward = objects.positions[obj] - drives.centers[view]
    distance = np.linalg.norm(toward, axis=1)
    keep = (drives.drive[view] == drives.drive[sighting["view"][obj]]) & searched[view, objects.class_id[obj]]
    keep &= (toward * sighting["ahead"][obj]).sum(axis=1) > np.cos(VISIBILITY.same_side_rad) * distance
    keep[keep] = is_in_frame(views, view[keep], toward[keep])
    closest = groups.quantiles(obj[keep], distance[keep].clip(VISIBILITY.close_m), 0, len(objects))
    return np.asarray(np.fmax(nearest / closest, 1))


def is_in_frame(views: Views, view: Array, toward: Array) -> Array:
    in_frame = np.zeros(len(view), bool)
    for camera, rows in views.by_camera(view):
        in_frame[rows] = camera.sees(camera.pixels(np.einsum("nij,nj->ni", views.rotations[view[rows]], toward[rows])))
    return in_frame


def _sector(offsets: Array) -> Array:
    turns = np.arctan2(offsets[:, 0], offsets[:, 1]) / (2 * np.pi)
    return np.asarray(np.floor(turns * VISIBILITY.sectors).astype(int) % VISIBILITY.sectors)


def _plausibility(objects: Hypotheses, rays: Array, priors: Array, above_ground: Array) -> Array:
    """Return log odds that are zero within the class's ranges of size and height, and fall outside them."""
    size = distance_outside(objects.states[:, 3], np.log(priors["size_m"])) / 0.25 * objects.has_size(rays)
    height = distance_outside(above_ground, priors["above_ground_m"]) / np.sqrt(0.7**2 + objects.covariances[:, 2, 2])
    return np.asarray(-np.minimum(size**2 / 2, 5) - np.minimum(height**2 / 2, 5))


def _count_lane_crossings(objects: Hypotheses, rays: Array, drives: Drives) -> Array:
    """Count the vehicles that drove through each place, among those with a sighting nearby to register them."""
    fast = np.flatnonzero(drives.is_sampled & (drives.speed > VISIBILITY.vehicle_m_per_s))
    steps = np.flatnonzero((np.diff(drives.drive[fast]) == 0) & (np.diff(drives.chainage[fast]) < 20))
    first, last = fast[steps], fast[steps + 1]
    sighted = np.sort(drives.chainage[rays["view"][objects.members]])
    keep = np.searchsorted(sighted, drives.chainage[first] - 20) < np.searchsorted(sighted, drives.chainage[first] + 20)
    first, start, end = first[keep], drives.centers[first[keep], :2], drives.centers[last[keep], :2]
    obj, step = groups.radius_pairs(objects.positions[:, :2], (start + end) / 2, 10)
    offset, course = objects.positions[obj, :2] - start[step], (end - start)[step]
    share = ((offset * course).sum(axis=1) / (course**2).sum(axis=1).clip(1e-9)).clip(0, 1)
    crossed = np.linalg.norm(offset - share[:, None] * course, axis=1) < VISIBILITY.half_lane_m
    crossings = np.unique(np.column_stack([obj, drives.drive[first[step]]])[crossed], axis=0)
    return np.bincount(crossings[:, 0], minlength=len(objects))
