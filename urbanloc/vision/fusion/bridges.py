"""Finds where a drive crosses a bridge. A ground model leaves bridges out, so it would put their objects under them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import APART_M, split_drives
from urbanloc.vision.fusion.inputs import Views
from urbanloc.vision.fusion.options import GROUND

HeightModel = Callable[[Array, Array], Array]
"""It gives the height at each x and y, or NaN."""


@dataclass(frozen=True)
class BridgeOptions:
    step_m: float = 2.0  # Heights are sampled this far apart along a drive.
    max_grade: float = 0.25  # A steeper slope is a bank or a wall, and no road.
    max_deck_grade: float = 0.08  # Bridges are built no steeper than this.
    min_clearance_m: float = 1.0  # A surface model and a ground model of one road agree better than this.
    vehicle_m: float = 14.0  # A median over this length removes cars and gantries from a surface model.
    approach_m: float = 30.0  # A shorter rise of the ground is a bank that the GPS track strayed onto.
    max_span_m: float = 300.0  # Two banks that are further apart need not be the ends of one bridge.
    min_viaduct_m: float = 100.0  # Few roofs and no trees are smooth for this long.
    altitude_error_m: float = 3.0  # A camera whose altitude is this near to that of a deck is taken to be on it.
    half_width_m: float = 12.0  # An object further than this from the drive stands beside the bridge.


BRIDGES = BridgeOptions()


def find_deck_heights(
    positions: Array, obj: Array, view: Array, views: Views, ground: HeightModel, surface: HeightModel | None
) -> Array:
    """Return the height of the bridge that each of the `positions` (N, 2) is on, or NaN. `obj` was seen in `view`."""
    drives, paths = split_drives(views), []
    for drive in np.unique(drives.drive[view]):
        own = np.flatnonzero((drives.drive == drive) & drives.is_keyframe)
        if not len(own) or np.ptp(drives.chainage[own]) < BRIDGES.step_m:
            continue
        along = np.arange(drives.chainage[own[0]], drives.chainage[own[-1]] + BRIDGES.step_m / 2, BRIDGES.step_m)
        x, y, z = (np.interp(along, drives.chainage[own], axis) for axis in views.centers[own].T)
        below, top = ground(x, y), surface(x, y) if surface else np.full(len(x), np.nan)
        deck = _span_banks(below) if np.isnan(top).all() else _follow_surface(below, top, z - GROUND.usual_mount_m)
        paths.append(np.column_stack([x, y, np.full(len(x), drive * APART_M), deck]))
    if not paths:
        return np.full(len(positions), np.nan)
    path = np.concatenate(paths)
    distance, nearest = KDTree(path[:, :3]).query(np.column_stack([positions[obj], drives.drive[view] * APART_M]))
    deck = np.where(distance < BRIDGES.half_width_m, path[nearest, 3], np.nan)
    share = groups.means(obj, np.isfinite(deck), np.ones(len(obj)), len(positions))
    return np.where(share > 0.5, groups.quantiles(obj, deck, 0.5, len(positions)), np.nan)


def _follow_surface(ground: Array, surface: Array, road: Array) -> Array:
    """A deck leaves the ground at a road's grade. A tree, a roof or a bridge overhead begins with a step."""
    surface = ndimage.median_filter(np.fmax(surface, ground), _samples(BRIDGES.vehicle_m), mode="nearest")
    stretch = np.cumsum(~(np.abs(np.diff(surface, prepend=np.nan)) < BRIDGES.max_grade * BRIDGES.step_m)) - 1
    is_raised, count = ~(surface - ground < BRIDGES.min_clearance_m), stretch[-1] + 1
    meets_ground = groups.sums(stretch, ~is_raised, count) > 0
    # Both ends of a long bridge may be out of sight, and then only the altitude tells it from the road below.
    is_viaduct = (np.bincount(stretch) > _samples(BRIDGES.min_viaduct_m)) & (
        groups.quantiles(stretch, np.abs(road - surface), 0.5, count) < BRIDGES.altitude_error_m
    )
    return np.where(is_raised & (meets_ground | is_viaduct)[stretch], surface, np.nan)


def _span_banks(ground: Array) -> Array:
    """Where the ground falls away more steeply than a road can, and rises so again, the road runs straight across."""
    ground = ndimage.grey_opening(ground, _samples(BRIDGES.approach_m), mode="nearest")
    deck, grade = np.full(len(ground), np.nan), np.diff(ground) / BRIDGES.step_m
    falls, rises = (ndimage.find_objects(ndimage.label(sign * grade > BRIDGES.max_grade)[0]) for sign in (-1, 1))
    ends = np.array([bank.stop for (bank,) in rises], int)
    for (bank,) in falls:
        spans = (ends - bank.start) * BRIDGES.step_m
        is_level = np.abs(ground[ends] - ground[bank.start]) < BRIDGES.max_deck_grade * spans
        for end in ends[is_level & (spans < BRIDGES.max_span_m)][:1]:
            between = slice(bank.start, end + 1)
            deck[between] = np.fmax(deck[between], np.linspace(ground[bank.start], ground[end], end + 1 - bank.start))
    return np.where(deck - ground > BRIDGES.min_clearance_m, deck, np.nan)


def _samples(metres: float) -> int:
    return round(metres / BRIDGES.step_m)
