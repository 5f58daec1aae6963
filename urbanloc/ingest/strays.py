"""Finds wild GPS fixes, before they can stretch a region or choose its CRS."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array

EARTH_RADIUS_M = 6_371_000
ISOLATED_M = 1000.0
JUMP_M = 250.0
TOP_SPEED_M_S = 100.0
WINDOW = 7


def isolated(lon: Array, lat: Array) -> Array:
    """Fixes with no other nearby, in a set whose fixes are otherwise close together."""
    if len(lon) < 3:
        return np.zeros(len(lon), bool)
    places = _on_globe(lon, lat)
    nearest = KDTree(places).query(places, k=2)[0][:, 1]
    return np.asarray(nearest > max(ISOLATED_M, 20 * np.median(nearest)))


def off_track(lon: Array, lat: Array, seconds: Array, sequences: Array) -> Array:
    """Fixes that no vehicle could reach from those taken around the same time, and that a few alone share.

    The arrays are ordered by sequence and time. NaN is an unknown time.
    """
    wild = np.zeros(len(lon), bool)
    if len(lon) < WINDOW:
        return wild
    places = _on_globe(lon, lat)
    first = np.clip(np.arange(len(lon)) - WINDOW // 2, 0, len(lon) - WINDOW)
    last = first + WINDOW - 1
    usual = np.median(sliding_window_view(places, WINDOW, axis=0), axis=2)[first]
    reach = JUMP_M + TOP_SPEED_M_S * (seconds[last] - seconds[first])
    wild = (np.linalg.norm(places - usual, axis=1) > reach) & (sequences[first] == sequences[last])
    # Two cameras of one model, out at the same time, look like one that jumps. Each has company where it lands.
    wild[wild] = KDTree(places).query_ball_point(places[wild], JUMP_M, return_length=True) <= WINDOW // 2
    return np.asarray(wild)


def _on_globe(lon: Array, lat: Array) -> Array:
    lon, lat = np.radians(lon), np.radians(lat)
    directions = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return np.asarray(EARTH_RADIUS_M * directions)
