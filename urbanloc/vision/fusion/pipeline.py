"""From detections to objects: track along each drive, correct the drives, merge, add the rest, weigh the evidence."""

from dataclasses import dataclass, replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import describe, groups
from urbanloc.vision.fusion.anchor import anchor
from urbanloc.vision.fusion.drift import TRACK_ERROR_M, Drift, Tracks, match_stretches
from urbanloc.vision.fusion.drives import Drives, drives_of
from urbanloc.vision.fusion.evidence import VEHICLE_HEIGHT_M, passings_of, prior_odds
from urbanloc.vision.fusion.history import EVENT, History, history_of
from urbanloc.vision.fusion.inputs import Detections, Points, Views
from urbanloc.vision.fusion.loose import add_loose
from urbanloc.vision.fusion.merge import adopt, merge, without_misfits
from urbanloc.vision.fusion.rays import add_ranges, rays_of, repeats
from urbanloc.vision.fusion.shapes import shapes_of
from urbanloc.vision.fusion.things import MAX_SPREAD_M, Things
from urbanloc.vision.fusion.tracks import MIN_EVIDENCE, find_tracks

_UNSHARED = 0.5
"""Of an error that neighbouring views share, how much may differ between two sets of views of one place."""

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
class Fused:
    objects: Array
    """Those that have gone too."""
    owner: Array
    """For each detection, its object or -1."""


def fuse(views: Views, detections: Detections, points: Points | None = None) -> Fused:
    if not len(detections.view):
        return Fused(np.zeros(0, OBJECT), np.zeros(0, int))
    classes, kind = np.unique(detections.classes, return_inverse=True)
    shapes = shapes_of(classes)
    searched = _searched(views, classes)
    rays = rays_of(views, detections, shapes[kind])
    rays["kind"] = kind
    if points:
        add_ranges(rays, views, detections, points)
    usable = ~repeats(detections, kind) & np.isfinite(rays["ahead"]).all(axis=1)
    return fuse_rays(views, rays, shapes, searched, usable, points or Points())


def _searched(views: Views, classes: Array) -> Array:
    lists = [tuple(names) for names in views.searched_for]
    rows = {names: np.isin(classes, names) for names in set(lists)}
    return np.array([rows[names] for names in lists])


def fuse_rays(views: Views, rays: Array, shapes: Array, searched: Array, usable: Array, points: Points) -> Fused:
    """`shapes` has a row for each kind of ray."""
    drives, rays = drives_of(views), rays.copy()
    view = rays["view"]
    rays["origin"] = drives.centers[view]
    key = usable & drives.key[view]
    tracks = Things.fitted(rays, *find_tracks(rays, key, drives.along[:, None]))

    owner, states, shifts, slack = _correct_drift(tracks, rays, views, drives, shapes)
    drives = replace(drives, centers=drives.centers + shifts)
    rays["origin"] = drives.centers[view]
    unsure = np.where(owner[:, None] >= 0, TRACK_ERROR_M * ~views.rigid[view, None], slack[view])
    rays["origin_m"], rays["origin_z_m"] = np.hypot([rays["origin_m"], rays["origin_z_m"]], unsure.T)
    things, stated = _settled(Things.fitted(rays, owner, states), rays, key), rays
    things, rays = add_loose(things, stated, key & (things.owner < 0), drives.centers[:, :2])
    # Views that agree better than their stated errors may share the rest of them.
    shared = np.column_stack([stated[name] ** 2 - rays[name] ** 2 for name in ("origin_m", "origin_z_m")]).clip(0)
    things = _tidied(things, rays, key, shapes, _UNSHARED * np.sqrt(things.mean(shared, rays)))

    things = things.only((things.spread_m < MAX_SPREAD_M) & (things.sizes > 1), rays)
    if len(things):
        heights = describe.above_ground(things, rays, drives, shapes[things.kind], points.positions)
        history = history_of(
            things,
            passings_of(things, rays, views, drives, shapes[things.kind], searched, points),
            prior_odds(things, rays, drives, shapes[things.kind], heights),
            is_low=heights < VEHICLE_HEIGHT_M,
        )
        things = things.only(history.believed, rays)
    if not len(things):
        return Fused(np.zeros(0, OBJECT), things.owner)
    objects = _described(things, rays, shapes[things.kind], heights[history.believed])
    offset, drift_m = anchor(things.positions, shifts, views, drives)
    objects["position"] = things.positions - offset
    objects["sigma_m"] = np.sqrt(
        np.maximum(drift_m**2, 2 * things.mean(shared[:, 0], rays)) + things.spread_m**2 + 0.05**2
    )
    owner = adopt(things, np.ones(len(things), bool), rays, usable & (things.owner < 0))
    return _as_today(objects, owner, history, views.seconds[view])


def _as_today(objects: Array, owner: Array, history: History, seconds: Array) -> Fused:
    """An object that moved is one object, at its last place, with the sightings from every place."""
    events, successor = history.events, history.successor
    for name in ("confidence", "appeared", "moved", "gone"):
        objects[name] = events[name]
    (earlier,) = np.nonzero(successor >= 0)
    objects["moved_from"][successor[earlier]] = objects["position"][earlier]
    is_stray = (seconds < events["since"][owner]) | (seconds > events["until"][owner])
    number = np.cumsum(successor < 0) - 1
    return Fused(objects[successor < 0], np.where((owner < 0) | is_stray, -1, number[history.latest[owner]]))


def _correct_drift(
    things: Things, rays: Array, views: Views, drives: Drives, shapes: Array
) -> tuple[Array, Array, Array, Array]:
    """The owners and states of the merged tracks, and each view's correction and slack."""
    drift = Drift(views, drives)
    view = groups.modes(things.thing, rays["view"][things.members], len(things))
    along = things.mean(drives.along[rays["view"]], rays)
    tracks = Tracks(things, along, view)
    a, b = match_stretches(tracks, drift, views, drives)
    for _ in range(2):
        drift.solve(tracks.ties(a, b))
        slack = drift.slack(along[np.union1d(a, b)])
        states = things.states + np.pad(drift.at(along), ((0, 0), (0, 1)))
        group, states = merge(things, states, things.mean(slack[rays["view"]], rays), rays, shapes["faced"])
        # Each track is tied to the next of its object, from the sharpest down.
        order = np.lexsort((things.spread_m, group))
        linked = np.diff(group[order]) == 0
        a, b = order[:-1][linked], order[1:][linked]
    return np.append(group, -1)[things.owner], states, drift.at(drives.along), slack


def _settled(things: Things, rays: Array, key: Array) -> Things:
    """With the drives corrected: sure things take the rays that fit them, and the weakest let go of theirs."""
    things = Things.fitted(rays, without_misfits(things, rays), things.states)
    sure = (things.sizes >= 4) & (things.evidence > 10) & (things.spread_m < 0.5)
    owner = adopt(things, sure, rays, key & ~np.append(sure, False)[things.owner])
    things = Things.fitted(rays, owner, things.states)
    return things.only((things.evidence > MIN_EVIDENCE) & (things.sizes > 2), rays)


def _tidied(things: Things, rays: Array, key: Array, shapes: Array, slack: Array) -> Things:
    """Things at one place are joined, whatever their classes, and each ray is with the thing that it fits."""
    group, states = merge(things, things.states, slack, rays, shapes["faced"], across_classes=True)
    things = Things.fitted(rays, np.append(group, -1)[things.owner], states)
    things = Things.fitted(rays, without_misfits(things, rays), things.states)
    return Things.fitted(rays, adopt(things, things.sizes > 1, rays, key & (things.owner < 0)), things.states)


def _described(things: Things, rays: Array, shapes: Array, above_ground: Array) -> Array:
    objects = np.zeros(len(things), OBJECT)
    objects["width_m"], objects["depth_m"], objects["height_m"], facing = describe.extents(things, rays, shapes)
    objects["facing"] = np.degrees(facing)
    objects["above_ground_m"] = np.where(shapes["flat"], 0, np.fmax(above_ground, objects["height_m"] / 2))
    members, thing = things.members, things.thing
    is_typical = 2.0 * (rays["kind"][members] == things.kind[thing]) + (rays["label"][members] == things.label[thing])
    typical = members[groups.best(thing, is_typical)]
    objects["example"][things.owner[typical]] = typical
    return objects
