"""The steps of fusion: track along each drive, correct drift, merge, associate the rest, and weigh visibility."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.anchor import estimate_datum_shift
from urbanloc.vision.fusion.appearance import (
    add_lone_rays,
    appearance_log_odds,
    best_scores,
    choose_lone_boxes,
    choose_views,
    classify,
    shape_log_odds,
    support_log_odds,
    weigh_rays,
)
from urbanloc.vision.fusion.changes import EVENT, History, detect_changes
from urbanloc.vision.fusion.class_priors import LOOK_ALIKES, get_class_priors
from urbanloc.vision.fusion.drift import Drift, Tracks, match_tracks
from urbanloc.vision.fusion.drives import Drives, split_drives
from urbanloc.vision.fusion.duplicates import find_duplicate_objects
from urbanloc.vision.fusion.extents import estimate_extents
from urbanloc.vision.fusion.ground import add_ground_ranges, estimate_heights, measure_mounts
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.inputs import Detections, Points, SecondLooks, Views
from urbanloc.vision.fusion.merge import assign_rays, merge_hypotheses, reject_outliers
from urbanloc.vision.fusion.options import APPEARANCE, DRIFT, GROUND, TRACKING, VISIBILITY
from urbanloc.vision.fusion.rays import add_ranges, back_project, find_duplicates
from urbanloc.vision.fusion.sides import find_reverse_rays, resolve_sides
from urbanloc.vision.fusion.tracks import find_tracks
from urbanloc.vision.fusion.unassociated import associate_remaining
from urbanloc.vision.fusion.visibility import compute_visibility, prior_log_odds, unseen_approach

_UNSHARED = 0.5  # This fraction of an error that neighbouring views share may differ between two sets of views.
_SIGN = "traffic_sign"

OBJECT = np.dtype(
    [
        ("position", "f8", 3),
        ("sigma_m", "f8"),
        ("confidence", "f8"),
        ("width_m", "f8"),
        ("depth_m", "f8"),
        ("height_m", "f8"),
        ("above_ground_m", "f8"),
        ("facing", "f8"),  # Degrees clockwise from the y axis.
        ("example", "i8"),  # A detection that has its class and its label.
        ("appeared", EVENT),
        ("moved", EVENT),  # Its last move.
        ("moved_from", "f8", 3),
        ("gone", EVENT),
    ]
)


@dataclass(frozen=True)
class FusionResult:
    objects: Array  # `OBJECT`s in the map's frame, including those that have gone.
    assignment: Array  # Each detection's object, or -1.


@dataclass(frozen=True)
class Association:
    """The hypotheses that rays meet at, before any is judged."""

    objects: Hypotheses
    rays: Array
    drives: Drives  # Its centres are corrected for drift.
    shifts: Array  # Each view's correction (V, 3).
    shared: Array  # The variances (R, 2) in plan and height that a ray's view may share with its neighbours.
    heights: Array  # Each hypothesis's height over the road.
    height_sigmas: Array


def fuse_detections(
    views: Views, detections: Detections, points: Points | None = None, looks: SecondLooks | None = None
) -> FusionResult:
    """Triangulate objects from detections in posed views, by multi-view data association."""
    if not len(detections.view):
        return FusionResult(np.zeros(0, OBJECT), np.zeros(0, int))
    looks = looks or SecondLooks()
    classes, rays, usable = _make_rays(views, detections, points, looks)
    searched = _searched_classes(views, classes)
    return fuse_rays(views, rays, classes, searched, usable, points or Points(), looks)


def choose_second_looks(
    views: Views,
    detections: Detections,
    points: Points,
    looks: SecondLooks,
    can_look: Array,
    is_wanted: Callable[[Array], Array],
) -> Array:
    """Return the detections, among those that `can_look` masks, whose crops would settle the doubtful hypotheses.

    `is_wanted` masks the positions (H, 3) that matter.
    """
    classes, rays, usable = _make_rays(views, detections, points, looks)
    priors = get_class_priors(classes)
    found = associate_rays(views, rays, priors, usable, points)
    objects = found.objects
    shape = shape_log_odds(objects, found.rays, priors[objects.class_id], found.heights, found.height_sigmas)
    shape = np.where(is_wanted(objects.positions), shape, -np.inf)
    is_sign = classes[objects.class_id] == _SIGN
    _, is_reverse = find_reverse_rays(objects, found.rays, priors[objects.class_id], is_sign)
    chosen = choose_views(objects, found.rays, shape, can_look, is_sign, is_reverse)
    lone = usable & can_look & (objects.assignment < 0) & found.drives.is_keyframe[rays["view"]]
    lone &= is_wanted(found.rays["origin"] + APPEARANCE.max_look_range_m / 2 * rays["ahead"])
    return np.setdiff1d(np.union1d(chosen, choose_lone_boxes(found.rays, priors, lone)), looks.detection)


def _make_rays(
    views: Views, detections: Detections, points: Points | None, looks: SecondLooks
) -> tuple[Array, Array, Array]:
    """Return the names of the classes, a ray for each detection, and a mask of those that are no duplicates."""
    classes, class_id = np.unique(detections.classes, return_inverse=True)
    rays = back_project(views, detections, get_class_priors(classes)[class_id])
    names = classes.tolist()
    tracked_as = np.array([names.index(alike if (alike := LOOK_ALIKES.get(name)) in names else name) for name in names])
    is_unsure = detections.scores < APPEARANCE.sure_score
    rays["named_class"], rays["class_id"] = class_id, np.where(is_unsure, tracked_as[class_id], class_id)
    rays["label"][rays["class_id"] != class_id], rays["max_range"][is_unsure] = 0, APPEARANCE.unsure_range_m
    weigh_rays(rays, classes, tracked_as, looks)
    if points:
        add_ranges(rays, views, detections, points)
    return classes, rays, ~find_duplicates(detections, rays["class_id"]) & np.isfinite(rays["ahead"]).all(axis=1)


def _searched_classes(views: Views, classes: Array) -> Array:
    lists = [tuple(names) for names in views.searched_for]
    rows = {names: np.isin(classes, names) for names in set(lists)}
    return np.array([rows[names] for names in lists])


def associate_rays(views: Views, rays: Array, priors: Array, usable: Array, points: Points) -> Association:
    """Group the `usable` ones of some `RAY`s into hypotheses. `priors` has a row for each class."""
    drives, rays = split_drives(views), rays.copy()
    view = rays["view"]
    rays["origin"] = drives.centers[view]
    mounts = measure_mounts(drives, points.positions, GROUND.road_radius_m, GROUND.min_road_points)
    mounts[drives.drive[~views.rigid]] = np.nan  # Only the cameras that saw the points share their heights.
    add_ground_ranges(rays, drives, mounts)
    active = usable & drives.is_keyframe[view]
    tracks = Hypotheses.fit(rays, *find_tracks(rays, active, drives.chainage[:, None]))

    assignment, states, shifts, drift_sigmas = _correct_drift(tracks, rays, views, drives, priors)
    drives = replace(drives, centers=drives.centers + shifts)
    rays["origin"] = drives.centers[view]
    track_sigmas = DRIFT.track_sigma_m * ~views.rigid[view, None]
    extra_sigmas = np.where(assignment[:, None] >= 0, track_sigmas, drift_sigmas[view])
    rays["origin_m"], rays["origin_z_m"] = np.hypot([rays["origin_m"], rays["origin_z_m"]], extra_sigmas.T)
    objects, stated = _reassign_rays(Hypotheses.fit(rays, assignment, states), rays, active), rays
    objects, rays = associate_remaining(objects, stated, active & (objects.assignment < 0), drives.centers[:, :2])
    # Views that agree better than their stated errors may share the rest of them.
    shared = np.column_stack([stated[name] ** 2 - rays[name] ** 2 for name in ("origin_m", "origin_z_m")]).clip(0)
    unshared = _UNSHARED * np.sqrt(objects.weighted_mean(shared, rays))
    objects = _merge_across_classes(objects, rays, active, priors, unshared)

    objects = objects.select((objects.sigma_m < TRACKING.max_sigma_m) & (objects.ray_counts > 1), rays)
    objects = add_lone_rays(objects, rays, priors, active)
    heights = estimate_heights(objects, drives, priors[objects.class_id], mounts)
    return Association(objects, rays, drives, shifts, shared, *heights)


def fuse_rays(
    views: Views, rays: Array, classes: Array, searched: Array, usable: Array, points: Points, looks: SecondLooks
) -> FusionResult:
    """Fuse the `usable` ones of some `RAY`s. `searched` (V, C) has a column for each of the `classes`."""
    priors = get_class_priors(classes)
    found = associate_rays(views, rays, priors, usable, points)
    drives, shifts, shared = found.drives, found.shifts, found.shared
    objects, rays, heights, chance = _keep_by_appearance(found, views, classes, searched, looks)
    if len(objects):
        is_sign = classes[objects.class_id] == _SIGN
        objects, source = resolve_sides(objects, rays, views, drives, priors[objects.class_id], is_sign, looks)
        heights, chance = heights[source], chance[source]
        history = detect_changes(
            objects,
            compute_visibility(objects, rays, views, drives, priors[objects.class_id], searched, points),
            prior_log_odds(objects, rays, drives, priors[objects.class_id], heights),
            chance,
            is_low=heights < VISIBILITY.vehicle_height_m,
        )
        objects = objects.select(history.accepted, rays)
    if not len(objects):
        return FusionResult(np.zeros(0, OBJECT), objects.assignment)
    records = _describe_objects(objects, rays, priors[objects.class_id], heights[history.accepted])
    offset, drift_m = estimate_datum_shift(objects.positions, shifts, views, drives)
    records["position"] = objects.positions - offset
    pose_variance = np.maximum(drift_m**2, 2 * objects.weighted_mean(shared[:, 0], rays))
    records["sigma_m"] = np.sqrt(pose_variance + objects.sigma_m**2 + 0.05**2)
    assignment = assign_rays(objects, np.ones(len(objects), bool), rays, usable & (objects.assignment < 0))
    return _collapse_moves(records, assignment, history, views.seconds[rays["view"]])


def _keep_by_appearance(
    found: Association, views: Views, classes: Array, searched: Array, looks: SecondLooks
) -> tuple[Hypotheses, Array, Array, Array]:
    """Drop what is something else, or a duplicate. Return the rest, the rays, the heights and the probabilities."""
    objects, rays, priors = found.objects, found.rays.copy(), get_class_priors(classes)
    class_id, look_odds = classify(objects, rays, classes, looks)
    scores = best_scores(objects, rays)
    is_unsure = scores < APPEARANCE.sure_score
    renamed = is_unsure[objects.member_of]
    rays["class_id"][objects.members[renamed]] = class_id[objects.member_of[renamed]]
    shape = shape_log_odds(objects, rays, priors[class_id], found.heights, found.height_sigmas)
    log_odds = appearance_log_odds(objects, rays, np.where(is_unsure, look_odds, np.nan), shape)
    if is_unsure.any():
        approach = unseen_approach(objects, rays, views, found.drives, searched)
        log_odds += is_unsure * support_log_odds(
            objects, approach, objects.weighted_mean(views.rigid[rays["view"]], rays)
        )
    (kept,) = np.nonzero(log_odds > 0)
    objects = objects.select(log_odds > 0, rays)
    is_distinct = ~find_duplicate_objects(objects, rays, priors[objects.class_id], scores[kept], log_odds[kept])
    kept = kept[is_distinct]
    return objects.select(is_distinct, rays), rays, found.heights[kept], expit(log_odds[kept])


def _collapse_moves(records: Array, assignment: Array, history: History, seconds: Array) -> FusionResult:
    """Report an object that moved once, at its last place, with the sightings from every place."""
    events, successor = history.events, history.successor
    for name in ("confidence", "appeared", "moved", "gone"):
        records[name] = events[name]
    (earlier,) = np.nonzero(successor >= 0)
    records["moved_from"][successor[earlier]] = records["position"][earlier]
    is_outside = (seconds < events["since"][assignment]) | (seconds > events["until"][assignment])
    number = np.cumsum(successor < 0) - 1
    assignment = np.where((assignment < 0) | is_outside, -1, number[history.latest[assignment]])
    return FusionResult(records[successor < 0], assignment)


def _correct_drift(
    objects: Hypotheses, rays: Array, views: Views, drives: Drives, priors: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the assignment and states of the merged tracks, and each view's correction and remaining sigmas."""
    drift = Drift(views, drives)
    view = groups.modes(objects.member_of, rays["view"][objects.members], len(objects))
    chainage = objects.weighted_mean(drives.chainage[rays["view"]], rays)
    tracks = Tracks(objects, chainage, view)
    a, b = match_tracks(tracks, drift, views, drives)
    for _ in range(2):
        drift.solve(tracks.constraints(a, b))
        drift_sigmas = drift.remaining_sigmas(chainage[np.union1d(a, b)])
        states = objects.states + np.pad(drift.at(chainage), ((0, 0), (0, 1)))
        track_sigmas = objects.weighted_mean(drift_sigmas[rays["view"]], rays)
        group, states = merge_hypotheses(objects, states, track_sigmas, rays, priors["faced"])
        # Each track is tied to the next of its object, from the most precise down.
        order = np.lexsort((objects.sigma_m, group))
        linked = np.diff(group[order]) == 0
        a, b = order[:-1][linked], order[1:][linked]
    return np.append(group, -1)[objects.assignment], states, drift.at(drives.chainage), drift_sigmas


def _reassign_rays(objects: Hypotheses, rays: Array, active: Array) -> Hypotheses:
    """Give reliable hypotheses the rays that fit them now that drift is corrected, and drop the weakest."""
    objects = Hypotheses.fit(rays, reject_outliers(objects, rays), objects.states)
    reliable = (objects.ray_counts >= 4) & (objects.evidence > 10) & (objects.sigma_m < 0.5)
    assignment = assign_rays(objects, reliable, rays, active & ~np.append(reliable, False)[objects.assignment])
    objects = Hypotheses.fit(rays, assignment, objects.states)
    return objects.select((objects.evidence > TRACKING.min_evidence) & (objects.ray_counts > 2), rays)


def _merge_across_classes(
    objects: Hypotheses, rays: Array, active: Array, priors: Array, drift_sigmas: Array
) -> Hypotheses:
    """Merge hypotheses at one place, whatever their classes, and reassign the outliers."""
    group, states = merge_hypotheses(objects, objects.states, drift_sigmas, rays, priors["faced"], across_classes=True)
    objects = Hypotheses.fit(rays, np.append(group, -1)[objects.assignment], states)
    objects = Hypotheses.fit(rays, reject_outliers(objects, rays), objects.states)
    assignment = assign_rays(objects, objects.ray_counts > 1, rays, active & (objects.assignment < 0))
    return Hypotheses.fit(rays, assignment, objects.states)


def _describe_objects(objects: Hypotheses, rays: Array, priors: Array, above_ground: Array) -> Array:
    records = np.zeros(len(objects), OBJECT)
    records["width_m"], records["depth_m"], records["height_m"], facing = estimate_extents(objects, rays, priors)
    records["facing"] = np.degrees(facing)
    records["above_ground_m"] = np.where(priors["flat"], 0, np.fmax(above_ground, records["height_m"] / 2))
    members, obj = objects.members, objects.member_of
    same_class = rays["named_class"][members] == objects.class_id[obj]
    is_typical = 2.0 * same_class + (rays["label"][members] == objects.label[obj])
    typical = members[groups.is_max(obj, is_typical)]
    records["example"][objects.assignment[typical]] = typical
    return records
