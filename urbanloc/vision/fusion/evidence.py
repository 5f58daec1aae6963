"""How likely each thing is to be a fixed object, from the drives that saw it and those that should have."""

import numpy as np
from scipy.special import expit

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.inputs import Views
from urbanloc.vision.fusion.things import Things

_PRIOR = -1.0
_MOST_FROM_A_DRIVE = 5.0  # A sign on a lorry at a steady speed fits one drive perfectly.
_HIDDEN = 0.07  # The chance that something hides an object from a whole drive.
_PUT_UP_SINCE = -6.0  # The most that all the drives before the first sighting count against it.
_IN_THE_LANE = -2.5
_DAY = 86400.0


def confidence(
    things: Things, rays: Array, views: Views, drives: Drives, shapes: Array, searched: Array, above_ground: Array
) -> Array:
    """`drives` has the corrected centres, and `shapes` a row for each thing."""
    count, drive_count = len(things), drives.drive[-1] + 1
    thing, view = things.thing, rays["view"][things.members]
    gains = things.gains.clip(0) * drives.key[view]
    total = groups.sums(thing, gains, count)
    gains = gains * (1 - things.freedom / total.clip(1e-9))[thing]
    missed, missed_in, chance = _misses(things, rays, views, drives, shapes, searched)

    keys = np.concatenate([thing * drive_count + drives.drive[view], missed * drive_count + drives.drive[missed_in]])
    keys, passing = np.unique(keys, return_inverse=True)
    support = groups.sums(passing[: len(thing)], gains, len(keys))
    silence = np.exp(groups.sums(passing[len(thing) :], np.log1p(-chance), len(keys)))
    odds = np.minimum(support + np.log(_HIDDEN + (1 - _HIDDEN) * silence), _MOST_FROM_A_DRIVE)

    thing_of, drive = np.divmod(keys, drive_count)
    first_seen = groups.quantiles(thing, views.seconds[view], 0, count)
    earlier = groups.quantiles(drives.drive, views.seconds, 1, drive_count)[drive] < first_seen[thing_of] - _DAY
    odds = groups.sums(thing_of, odds * ~earlier, count) + groups.sums(thing_of, odds * earlier, count).clip(
        _PUT_UP_SINCE
    )
    odds += _PRIOR + _plausibility(things, rays, shapes, above_ground)
    odds += _IN_THE_LANE * (~shapes["flat"] & (above_ground < 4) & _is_in_a_lane(things, drives))
    return np.asarray(expit(odds))


def _misses(
    things: Things, rays: Array, views: Views, drives: Drives, shapes: Array, searched: Array
) -> tuple[Array, Array, Array]:
    """Each thing and view that had it in sight and no detection of it, with the chance that it would have had one."""
    count, members = len(things), things.members
    sights = rays["origin"][members] - things.positions[things.thing]
    ranges = np.linalg.norm(sights, axis=1)
    kinds = rays["kind"].max() + 1
    reach = groups.quantiles(things.kind[things.thing], ranges, 0.8, kinds)[things.kind]

    watching = np.flatnonzero(drives.key & (views.heading_rad < 0.05))
    thing, view = groups.near(things.positions[:, :2], drives.centers[watching, :2], reach.max(), 128)
    view = watching[view]
    toward = things.positions[thing] - drives.centers[view]
    distance = np.linalg.norm(toward, axis=1)
    front = groups.sums(things.thing, sights / ranges[:, None], count)
    front /= np.linalg.norm(front, axis=1, keepdims=True)
    from_the_front = (front[thing] * toward).sum(axis=1) < -0.7 * distance
    keep = (distance < reach[thing]) & (distance > 3) & (from_the_front | ~shapes["faced"][thing])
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


def _plausibility(things: Things, rays: Array, shapes: Array, above_ground: Array) -> Array:
    """Zero within the class's ranges of size and height, and falling outside them."""
    measured = groups.sums(things.thing, rays["size_error"][things.members] < 1, len(things)) > 0
    size = _beyond(things.states[:, 3], np.log(shapes["size_m"])) / 0.25 * measured
    height = _beyond(above_ground, shapes["above_ground_m"]) / np.sqrt(0.7**2 + things.covariances[:, 2, 2])
    return np.asarray(-np.minimum(size**2 / 2, 5) - np.minimum(height**2 / 2, 5))


def _beyond(values: Array, limits: Array) -> Array:
    return np.asarray(np.abs(values - values.clip(limits[:, 0], limits[:, 1])))


def _is_in_a_lane(things: Things, drives: Drives) -> Array:
    """Whether a vehicle drove through the place."""
    fast = np.flatnonzero(drives.key & (drives.speed > 4))
    steps = np.flatnonzero(np.diff(drives.drive[fast]) == 0)
    start, end = drives.centers[fast[steps], :2], drives.centers[fast[steps + 1], :2]
    thing, step = groups.near(things.positions[:, :2], (start + end) / 2, 10, 8)
    offset, course = things.positions[thing, :2] - start[step], (end - start)[step]
    share = ((offset * course).sum(axis=1) / (course**2).sum(axis=1).clip(1e-9)).clip(0, 1)
    crossed = np.linalg.norm(offset - share[:, None] * course, axis=1) < 1.2
    return np.bincount(thing[crossed], minlength=len(things)) > 0
