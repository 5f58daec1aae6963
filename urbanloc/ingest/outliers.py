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


def find_isolated_fixes(lon: Array, lat: Array) -> Array:
    """Mask the fixes that have no other nearby, in a set whose fixes are otherwise close together."""
    if len(lon) < 3:
        return np.zeros(len(lon), bool)
    positions = _to_cartesian(lon, lat)
    steps = np.pad(np.linalg.norm(np.diff(positions, axis=0), axis=1), 1, constant_values=np.inf)
    if (np.minimum(steps[:-1], steps[1:]) <= ISOLATED_M).all():
        return np.zeros(len(lon), bool)
    nearest = scipy.spatial.KDTree(positions).query(positions, k=2)[0][:, 1]
    return np.asarray(nearest > max(ISOLATED_M, 20 * np.median(nearest)))


def find_track_outliers(lon: Array, lat: Array, seconds: Array, sequences: Array) -> Array:
    """Mask the fixes that no vehicle could reach from the running median of their track.

    The arrays are ordered by sequence and time. NaN is an unknown time.
    """
    if len(lon) < WINDOW:
        return np.zeros(len(lon), bool)
    positions = _to_cartesian(lon, lat)
    first = np.clip(np.arange(len(lon)) - WINDOW // 2, 0, len(lon) - WINDOW)
    last = first + WINDOW - 1
    median = np.median(sliding_window_view(positions, WINDOW, axis=0), axis=2)[first]
    max_distance = JUMP_M + TOP_SPEED_M_S * (seconds[last] - seconds[first])
    outliers = (np.linalg.norm(positions - median, axis=1) > max_distance) & (sequences[first] == sequences[last])
    # Two cameras of one model, out at the same time, look like one that jumps. Each has neighbours where it lands.
    if outliers.any():
        neighbours = scipy.spatial.KDTree(positions).query_ball_point(positions[outliers], JUMP_M, return_length=True)
        outliers[outliers] = neighbours <= WINDOW // 2
    return np.asarray(outliers)


def _to_cartesian(lon: Array, lat: Array) -> Array:
    lon, lat = np.radians(lon), np.radians(lat)
    directions = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return np.asarray(EARTH_RADIUS_M * directions)
