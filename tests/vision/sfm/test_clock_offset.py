"""The offset between a track's clock and the camera's, from the shape of the trajectory."""

import numpy as np
import pytest

from urbanloc.vision.camera import Camera
from urbanloc.vision.sfm.clock_offset import estimate_clock_offsets
from urbanloc.vision.sfm.view_graph import View

CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [500, 320, 240], 640, 480)


def corner(seconds):
    """A drive at 8 m/s that turns left after 15 s."""
    turn = np.clip((seconds - 15) / 3, 0, np.pi / 2)
    before, after = np.minimum(seconds - 15, 0), np.maximum(seconds - 15 - 1.5 * np.pi, 0)
    return np.column_stack([8 * before + 24 * np.sin(turn), 24 - 24 * np.cos(turn) + 8 * after, 0 * seconds])


def straight(seconds):
    return np.outer(seconds, [8, 0, 0])


def estimate(path, late_s, seed=0):
    seconds, ticks = np.arange(0, 35, 0.25), np.arange(-20.0, 60)
    track = path(ticks - late_s) + np.random.default_rng(seed).normal(0, 0.7, (len(ticks), 3)) + (500_000, 5e6, 0)
    fixes = np.column_stack([np.interp(seconds, ticks, axis) for axis in track.T])
    views = [
        View(i, CAMERA, "guess", "", "drive", fix, 2.0, track_time_s=1.7e9 + second)
        for i, (fix, second) in enumerate(zip(fixes, seconds, strict=True))
    ]
    # The model has a scale and a heading of its own.
    return estimate_clock_offsets(0.3 * path(seconds) @ [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], fixes, views)["drive"]


@pytest.mark.parametrize("late_s", [0, 0.7, -2, 9])
def test_a_turn_tells_the_offset(late_s):
    assert estimate(corner, late_s) == pytest.approx(late_s, abs=0.2)


def test_a_straight_road_at_one_speed_invents_none():
    assert [estimate(straight, 0, seed) for seed in range(5)] == pytest.approx([0] * 5, abs=0.01)
