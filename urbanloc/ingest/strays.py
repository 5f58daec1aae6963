"""Finds wild GPS fixes, before they can stretch a region or choose its CRS."""

import numpy as np
import scipy  # It loads `spatial` at first use, which only a suspect fix comes to.
from numpy.lib.stride_tricks import sliding_window_view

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
    steps = np.pad(np.linalg.norm(np.diff(places, axis=0), axis=1), 1, constant_values=np.inf)
    if (np.minimum(steps[:-1], steps[1:]) <= ISOLATED_M).all():
        return np.zeros(len(lon), bool)
    nearest = scipy.spatial.KDTree(places).query(places, k=2)[0][:, 1]
    return np.asarray(nearest > max(ISOLATED_M, 20 * np.median(nearest)))


def off_track(lon: Array, lat: Array, seconds: Array, sequences: Array) -> Array:
    """Fixes that no vehicle could reach from those taken around the same time, and that a few alone share.

    The arrays are ordered by sequence and time. NaN is an unknown time.
    """
    if len(lon) < WINDOW:
        return np.zeros(len(lon), bool)
    places = _on_globe(lon, lat)
    first = np.clip(np.arange(len(lon)) - WINDOW // 2, 0, len(lon) - WINDOW)
    last = first + WINDOW - 1
    usual = np.median(sliding_window_view(places, WINDOW, axis=0), axis=2)[first]
    reach = JUMP_M + TOP_SPEED_M_S * (seconds[last] - seconds[first])
    wild = (np.linalg.norm(places - usual, axis=1) > reach) & (sequences[first] == sequences[last])
    # Two cameras of one model, out at the same time, look like one that jumps. Each has company where it lands.
    if wild.any():
        company = scipy.spatial.KDTree(places).query_ball_point(places[wild], JUMP_M, return_length=True)
        wild[wild] = company <= WINDOW // 2
    return np.asarray(wild)


def _on_globe(lon: Array, lat: Array) -> Array:
    lon, lat = np.radians(lon), np.radians(lat)
    directions = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return np.asarray(EARTH_RADIUS_M * directions)
