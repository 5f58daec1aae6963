"""Sequences cut into drives: unbroken runs of views, along which the error of position varies smoothly."""

from dataclasses import dataclass

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.inputs import Views

_GAP_M, _GAP_SECONDS = 40.0, 120.0
_WILD_M = 4.0
_CELL_M, _SAMPLE_M = 1.0, 3.0
APART_M = 1e4
"""A distance that keeps things out of each other's searches."""


@dataclass(frozen=True)
class Drives:
    """Each array has a row for each view."""

    drive: Array
    centers: Array
    """With every height filled in."""
    along: Array
    """Metres along a line on which the drives lie end to end, far apart."""
    speed: Array
    """NaN where unknown."""
    key: Array
    """Whether it counts as evidence: its pose is not wild, nor a repeat of the last, as at a red light."""
    sampled: Array
    """Key views a few metres apart, so that a video weighs no more than a run of photos."""

    @property
    def count(self) -> int:
        return int(self.drive[-1]) + 1


def drives_of(views: Views) -> Drives:
    pauses = np.abs(np.diff(views.seconds, prepend=np.nan))
    starts = (np.diff(views.sequence, prepend=-1) != 0) | (pauses > _GAP_SECONDS)
    run = np.cumsum(starts) - 1
    centers = views.centers.copy()
    centers[:, 2] = _filled(centers[:, 2], run)
    smooth = _running_median(centers, run)
    rough = views.jitter_m > 1  # A receiver's heights are worse than a level road.
    centers[rough, 2] = smooth[rough, 2]
    wild = ~views.rigid & _is_wild(centers, smooth, run, views.jitter_m)

    steps = np.linalg.norm(np.diff(smooth[:, :2], axis=0, prepend=smooth[:1, :2]), axis=1)
    starts |= steps > _GAP_M
    drive = np.cumsum(starts) - 1
    timed = ~starts & (pauses > 0)
    speed = groups.quantiles(drive[timed], steps[timed] / pauses[timed], 0.75, drive[-1] + 1)[drive]
    cells = np.floor(centers / _CELL_M)[:, :2]
    moved = starts | (cells != np.roll(cells, 1, axis=0)).any(axis=1)
    along, key = np.cumsum(np.where(starts, APART_M, steps)), moved & ~wild
    sampled = key.copy()
    sampled[key] = np.diff(np.floor(along[key] / _SAMPLE_M), prepend=-1) != 0
    return Drives(drive, centers, along, speed, key, sampled)


def _filled(heights: Array, run: Array) -> Array:
    known = np.flatnonzero(~np.isnan(heights))
    if not len(known):
        return np.zeros(len(heights))
    place = np.arange(len(heights)) + run * APART_M**2
    return np.where(np.isin(run, run[known]), np.interp(place, place[known], heights[known]), 0.0)


def _windows(run: Array, reach: int) -> Array:
    """For each view, the views around it in its run. The first and last stand in for those beyond them."""
    first, last = np.searchsorted(run, run), np.searchsorted(run, run, "right") - 1
    around = np.arange(len(run))[:, None] + np.arange(-reach, reach + 1)
    return np.asarray(around.clip(first[:, None], last[:, None]))


def _running_median(values: Array, run: Array) -> Array:
    return np.asarray(np.median(values[_windows(run, 2)], axis=1))


def _is_wild(centers: Array, smooth: Array, run: Array, jitter_m: Array) -> Array:
    """A spike: far from the views on both sides, which are near each other."""
    before, _, after = centers[_windows(run, 1)].transpose(1, 0, 2)
    detour = np.minimum(np.linalg.norm(centers - before, axis=1), np.linalg.norm(centers - after, axis=1))
    off_path = np.linalg.norm(centers - smooth, axis=1) > _WILD_M + 3 * jitter_m
    return np.asarray(off_path & (detour > np.linalg.norm(after - before, axis=1)))
