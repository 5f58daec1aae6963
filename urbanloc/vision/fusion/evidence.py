"""What speaks for and against each thing: the drives that saw it, those that should have, and its size and place."""

from dataclasses import dataclass

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.coverage import STREET_M
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.inputs import Points, Views
from urbanloc.vision.fusion.things import Things

VEHICLE_HEIGHT_M = 4.0
_PRIOR = -1.0
_MOST_FROM_A_DRIVE = 5.0  # A sign on a lorry at a steady speed fits one drive perfectly.
HIDDEN = 0.07  # The chance that something hides an object from a whole drive.
_TEMPER, _MOST_FOR_MISSES = 0.8, -10.0  # Neighbouring views miss for the same reasons.
_IN_THE_LANE, _HALF_LANE_M, _VEHICLE_M_PER_S = -3.5, 1.3, 5.0
_SECTORS = 24
_BESIDE_RAD, _IN_FRONT_M = 0.04, 1.5


@dataclass(frozen=True)
class Passings:
    """A row for each thing and each drive that saw it, or had its place in sight."""

    thing: Array
    drive: Array
    seconds: Array
    odds: Array
    """The logarithm of how much likelier the drive's detections are with the thing there than without."""
    openness: Array
    """Of the views that missed it: how many more have 3D points at or behind its place than in front of it."""
    is_near: Array
    """Whether the drive went down its street, and did not only look in from a crossing."""


def passings_of(
    things: Things, rays: Array, views: Views, drives: Drives, shapes: Array, searched: Array, points: Points
) -> Passings:
    """`drives` has the corrected centres, and `shapes` a row for each thing."""
    count, drive_count = len(things), drives.count
    thing, view = things.thing, rays["view"][things.members]
    gains = things.gains.clip(0) * drives.key[view]
    total = groups.sums(thing, gains, count)
    gains = gains * (1 - things.freedom / total.clip(1e-9))[thing]
    missed, missed_in, chance = _misses(things, rays, views, drives, shapes, searched)

    keys = np.concatenate([thing * drive_count + drives.drive[view], missed * drive_count + drives.drive[missed_in]])
    keys, passing = np.unique(keys, return_inverse=True)
    hits, misses = np.split(passing, [len(thing)])
    support, silence = groups.sums(hits, gains, len(keys)), groups.sums(misses, np.log1p(-chance), len(keys))
    # A drive that saw it once or twice had a line of sight, and so must answer for its other views.
    answered = support + np.maximum(_TEMPER * silence, _MOST_FOR_MISSES)
    lines = _lines_of_sight(things.positions[missed] - drives.centers[missed_in], missed_in, views, points)
    passed, by = _close_passes(things, rays, drives)
    return Passings(
        thing=keys // drive_count,
        drive=keys % drive_count,
        seconds=groups.quantiles(passing, views.seconds[np.concatenate([view, missed_in])], 0.5, len(keys)),
        odds=np.clip(np.logaddexp(answered, np.log(HIDDEN)), None, _MOST_FROM_A_DRIVE),
        openness=groups.sums(misses, lines, len(keys)),
        is_near=np.isin(keys, passed * drive_count + by),
    )


def prior_odds(things: Things, rays: Array, drives: Drives, shapes: Array, above_ground: Array) -> Array:
    """What a thing's size and place say of it, as log odds."""
    in_the_lane = (~shapes["flat"] & (above_ground < VEHICLE_HEIGHT_M)) * _drives_through(things, rays, drives)
    return np.asarray(_PRIOR + _plausibility(things, rays, shapes, above_ground) + _IN_THE_LANE * in_the_lane)


def _close_passes(things: Things, rays: Array, drives: Drives) -> tuple[Array, Array]:
    """Pairs of a thing and a drive that came within a street's width of it, or about as near as any sighting."""
    limit = np.maximum(STREET_M, groups.quantiles(things.thing, things.ranges(rays), 0, len(things)) + 3)
    centers, drive = drives.centers[drives.sampled], drives.drive[drives.sampled]
    thing, view = groups.within(things.positions[:, :2], centers[:, :2], 2 * STREET_M)
    close = np.linalg.norm(things.positions[thing] - centers[view], axis=1) < limit[thing]
    return thing[close], drive[view[close]]


def _lines_of_sight(toward: Array, view: Array, views: Views, points: Points) -> Array:
    """1 where a view's 3D points show the line to be open, -1 where they block it, and 0 where there are none."""
    relevant = np.isin(points.view, view)
    seen_in = points.view[relevant]
    offsets = points.positions[relevant] - views.centers[seen_in]
    distance, depth = (np.linalg.norm(each, axis=1) for each in (toward, offsets))
    line, point = groups.near(
        np.column_stack([toward / distance[:, None], view]),
        np.column_stack([offsets / depth[:, None], seen_in]),
        _BESIDE_RAD,
        3,
    )
    return np.asarray(np.sign(groups.sums(line, np.sign(depth[point] - distance[line] + _IN_FRONT_M), len(view))))


def _misses(
    things: Things, rays: Array, views: Views, drives: Drives, shapes: Array, searched: Array
) -> tuple[Array, Array, Array]:
    """Each thing and view that had it in sight and no detection of it, with the chance that it would have had one."""
    count, members = len(things), things.members
    sights = rays["origin"][members] - things.positions[things.thing]
    ranges = np.linalg.norm(sights, axis=1)
    kinds = rays["kind"].max() + 1
    reach = np.maximum(things.reaches(rays)[things.kind], groups.quantiles(things.thing, ranges, 0.5, count))

    watching = np.flatnonzero(drives.sampled & (views.heading_rad < 0.05))
    thing, view = groups.within(things.positions[:, :2], drives.centers[watching, :2], reach.max())
    view = watching[view]
    toward = things.positions[thing] - drives.centers[view]
    distance = np.linalg.norm(toward, axis=1)
    # Another drive's view is known to have had a clear line of sight only where some sighting had one.
    clear = np.zeros((count, _SECTORS))
    for beside in (-1, 0, 1):
        np.maximum.at(clear, (things.thing, (_sector(sights) + beside) % _SECTORS), ranges + 2)
    keep = distance < clear[thing, _sector(-toward)]
    front = groups.sums(things.thing, sights / ranges[:, None], count)
    from_the_front = (front[thing] * toward).sum(axis=1) < -0.7 * distance * np.linalg.norm(front, axis=1)[thing]
    drive_count = drives.count
    saw_it = np.isin(
        thing * drive_count + drives.drive[view], things.thing * drive_count + drives.drive[rays["view"][members]]
    )
    keep |= saw_it & (from_the_front | ~shapes["faced"][thing])
    keep &= (distance < reach[thing]) & (distance > 3)
    keep &= searched[view, things.kind[thing]]
    thing, view, toward = thing[keep], view[keep], toward[keep]
    in_frame = np.zeros(len(thing), bool)
    for camera, rows in views.by_camera(view):
        in_frame[rows] = camera.sees(camera.pixels(np.einsum("nij,nj->ni", views.rotations[view[rows]], toward[rows])))
    thing, view = thing[in_frame], view[in_frame]

    # Each drive's detector is measured on the other things of the class.
    span = len(drives.drive)
    hit = np.isin(thing * span + view, things.thing * span + rays["view"][members])
    detector, pair = (
        np.unique(key, return_inverse=True)[1]
        for key in (drives.drive[view] * kinds + things.kind[thing], drives.drive[view] * count + thing)
    )
    hits, tries = (np.bincount(detector, x)[detector] - np.bincount(pair, x)[pair] for x in (hit, np.ones(len(hit))))
    chance = ((hits + 2) / (tries + 4)).clip(0, 0.8)
    return thing[~hit], view[~hit], chance[~hit]


def _sector(offsets: Array) -> Array:
    return np.asarray(
        np.floor(np.arctan2(offsets[:, 0], offsets[:, 1]) / (2 * np.pi) * _SECTORS).astype(int) % _SECTORS
    )


def _plausibility(things: Things, rays: Array, shapes: Array, above_ground: Array) -> Array:
    """Zero within the class's ranges of size and height, and falling outside them."""
    size = _beyond(things.states[:, 3], np.log(shapes["size_m"])) / 0.25 * things.is_sized(rays)
    height = _beyond(above_ground, shapes["above_ground_m"]) / np.sqrt(0.7**2 + things.covariances[:, 2, 2])
    return np.asarray(-np.minimum(size**2 / 2, 5) - np.minimum(height**2 / 2, 5))


def _beyond(values: Array, limits: Array) -> Array:
    return np.asarray(np.abs(values - values.clip(limits[:, 0], limits[:, 1])))


def _drives_through(things: Things, rays: Array, drives: Drives) -> Array:
    """How many vehicles drove through each place, of those that saw something there and so are in its frame."""
    fast = np.flatnonzero(drives.sampled & (drives.speed > _VEHICLE_M_PER_S))
    steps = np.flatnonzero((np.diff(drives.drive[fast]) == 0) & (np.diff(drives.along[fast]) < 20))
    first, last = fast[steps], fast[steps + 1]
    sighted = np.sort(drives.along[rays["view"][things.members]])
    keep = np.searchsorted(sighted, drives.along[first] - 20) < np.searchsorted(sighted, drives.along[first] + 20)
    first, start, end = first[keep], drives.centers[first[keep], :2], drives.centers[last[keep], :2]
    thing, step = groups.within(things.positions[:, :2], (start + end) / 2, 10)
    offset, course = things.positions[thing, :2] - start[step], (end - start)[step]
    share = ((offset * course).sum(axis=1) / (course**2).sum(axis=1).clip(1e-9)).clip(0, 1)
    crossed = np.linalg.norm(offset - share[:, None] * course, axis=1) < _HALF_LANE_M
    crossings = np.unique(np.column_stack([thing, drives.drive[first[step]]])[crossed], axis=0)
    return np.bincount(crossings[:, 0], minlength=len(things))
