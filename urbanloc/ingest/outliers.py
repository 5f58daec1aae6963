"""Finds outliers among GPS fixes, before they can stretch a region or choose its CRS."""

import numpy as np
import scipy  # It loads `spatial` at first use, which only a suspect fix comes to.
from numpy.lib.stride_tricks import sliding_window_view

from urbanloc.vision.arrays import Array

EARTH_RADIUS_M = 6_371_000
ISOLATED_M = 1000.0
JUMP_M = 250.0
TOP_SPEED_M_S = 100.0
WINDOW = 7
CHUNK = 2**14
"""The fixes whose running median is taken at once, which bounds its memory."""


def find_isolated_fixes(lon: Array, lat: Array) -> Array:
    """Mask the fixes that have no other nearby, in a set whose fixes are otherwise close together."""
    if len(lon) < 3:
        return np.zeros(len(lon), bool)
    positions = _to_cartesian(lon, lat)
    if _each_has_a_neighbour(positions):
        return np.zeros(len(lon), bool)
    nearest = scipy.spatial.KDTree(positions).query(positions, k=2)[0][:, 1]
    return np.asarray(nearest > max(ISOLATED_M, 20 * np.median(nearest)))


def find_track_outliers(lon: Array, lat: Array, seconds: Array, sequences: Array) -> Array:
    """Mask the fixes that no vehicle could reach from the running median of their track.

    The arrays are ordered by sequence and time. NaN is an unknown time.
    """
    outliers = _find_jumps(positions := _to_cartesian(lon, lat), seconds, sequences)
    # Two cameras of one model, out at the same time, look like one that jumps. Each has neighbours where it lands.
    if outliers.any():
        neighbours = scipy.spatial.KDTree(positions).query_ball_point(positions[outliers], JUMP_M, return_length=True)
        outliers[outliers] = neighbours <= WINDOW // 2
    return np.asarray(outliers)


def are_beyond_doubt(lon: Array, lat: Array, seconds: Array, sequences: Array, disbelieved: Array) -> bool:
    """Whether these whole sequences have no suspect fix, and none near the (N, 2) longitudes and latitudes given."""
    positions = _to_cartesian(lon, lat)
    if not _each_has_a_neighbour(positions) or _find_jumps(positions, seconds, sequences).any():
        return False
    if not len(disbelieved):
        return True
    return bool(scipy.spatial.KDTree(positions).query(_to_cartesian(*disbelieved.T))[0].min() > ISOLATED_M)


def _each_has_a_neighbour(positions: Array) -> bool:
    steps = np.pad(np.linalg.norm(np.diff(positions, axis=0), axis=1), 1, constant_values=np.inf)
    return bool((np.minimum(steps[:-1], steps[1:]) <= ISOLATED_M).all())


def _find_jumps(positions: Array, seconds: Array, sequences: Array) -> Array:
    count = len(positions)
    jumps = np.zeros(count, bool)
    for start in range(0, count if count >= WINDOW else 0, CHUNK):
        part = np.arange(start, min(start + CHUNK, count))
        first = np.clip(part - WINDOW // 2, 0, count - WINDOW)
        last = first + WINDOW - 1
        median = np.median(sliding_window_view(positions, WINDOW, axis=0)[first], axis=2)
        is_far = np.linalg.norm(positions[part] - median, axis=1) > JUMP_M + TOP_SPEED_M_S * (
            seconds[last] - seconds[first]
        )
        jumps[part] = is_far & (sequences[first] == sequences[last])
    return jumps


def _to_cartesian(lon: Array, lat: Array) -> Array:
    lon, lat = np.radians(lon), np.radians(lat)
    directions = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return np.asarray(EARTH_RADIUS_M * directions)
