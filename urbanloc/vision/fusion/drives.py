"""Sequences cut into drives: unbroken runs of views, along which the error of position varies smoothly."""

from dataclasses import dataclass

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.inputs import Views
from urbanloc.vision.fusion.options import DRIVES

APART_M = 1e4  # An offset along an extra axis that keeps drives, or classes, apart in one KD-tree.


@dataclass(frozen=True)
class Drives:
    """Each array has a row for each view."""

    drive: Array
    centers: Array  # The centres (V, 3) in metres, with every height filled in.
    chainage: Array  # Metres along one line, on which the drives lie end to end and `APART_M` apart.
    speed: Array  # The drive's speed in metres a second, or NaN.
    is_keyframe: Array  # The pose is neither an outlier nor a repeat of the last, as at a red light.
    is_sampled: Array  # The view is a keyframe in a sample that is evenly spaced along the drive.

    @property
    def count(self) -> int:
        return int(self.drive[-1]) + 1


def split_drives(views: Views) -> Drives:
    """Cut sequences into drives at pauses and jumps, reject outlying poses, and select keyframes."""
    pauses = np.abs(np.diff(views.seconds, prepend=np.nan))
    starts = (np.diff(views.sequence, prepend=-1) != 0) | (pauses > DRIVES.max_gap_s)
    run = np.cumsum(starts) - 1
    centers = views.centers.copy()
    centers[:, 2] = _interpolate_heights(centers[:, 2], run)
    smooth = _running_median(centers, run)
    rough = views.jitter_m > 1  # A receiver's heights are worse than a level road.
    centers[rough, 2] = smooth[rough, 2]
    outliers = ~views.rigid & _is_outlier(centers, smooth, run, views.jitter_m)

    steps = np.linalg.norm(np.diff(smooth[:, :2], axis=0, prepend=smooth[:1, :2]), axis=1)
    starts |= steps > DRIVES.max_gap_m
    drive = np.cumsum(starts) - 1
    timed = ~starts & (pauses > 0)
    speed = groups.quantiles(drive[timed], steps[timed] / pauses[timed], 0.75, drive[-1] + 1)[drive]
    cells = np.floor(centers / DRIVES.keyframe_cell_m)[:, :2]
    moved = starts | (cells != np.roll(cells, 1, axis=0)).any(axis=1)
    chainage, is_keyframe = np.cumsum(np.where(starts, APART_M, steps)), moved & ~outliers
    is_sampled = is_keyframe.copy()
    is_sampled[is_keyframe] = np.diff(np.floor(chainage[is_keyframe] / DRIVES.sample_step_m), prepend=-1) != 0
    return Drives(drive, centers, chainage, speed, is_keyframe, is_sampled)


def _interpolate_heights(heights: Array, run: Array) -> Array:
    known = np.flatnonzero(~np.isnan(heights))
    if not len(known):
        return np.zeros(len(heights))
    place = np.arange(len(heights)) + run * APART_M**2
    return np.where(np.isin(run, run[known]), np.interp(place, place[known], heights[known]), 0.0)


def _window_indices(run: Array, radius: int) -> Array:
    """Index the views around each one in its run. The first and last stand in for those beyond them."""
    first, last = np.searchsorted(run, run), np.searchsorted(run, run, "right") - 1
    around = np.arange(len(run))[:, None] + np.arange(-radius, radius + 1)
    return np.asarray(around.clip(first[:, None], last[:, None]))


def _running_median(values: Array, run: Array) -> Array:
    return np.asarray(np.median(values[_window_indices(run, 2)], axis=1))


def _is_outlier(centers: Array, smooth: Array, run: Array, jitter_m: Array) -> Array:
    """Mask spikes: views that are far from both their neighbours, which are near each other."""
    before, _, after = centers[_window_indices(run, 1)].transpose(1, 0, 2)
    detour = np.minimum(np.linalg.norm(centers - before, axis=1), np.linalg.norm(centers - after, axis=1))
    off_path = np.linalg.norm(centers - smooth, axis=1) > DRIVES.outlier_m + 3 * jitter_m
    return np.asarray(off_path & (detour > np.linalg.norm(after - before, axis=1)))
