"""Cameras driven through the town: where each photo was truly taken, and where its GPS says it was."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter1d

from urbanloc.demo.paint import BLOCK_M
from urbanloc.demo.town import Town
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import PANORAMA, Camera

_LANE_M = 1.6
_SAMPLE_M = 0.25
_TURN_M = 11.0
"""Drivers slow down to turn: a radian takes as long as this many metres."""
_SECONDS_APART = 0.5
_GPS_MEMORY_S = 15.0


@dataclass(frozen=True)
class Rig:
    name: str
    camera: Camera
    """The true one."""
    tells: Literal["exif", "csv", "gpano", "nothing"]
    """Where its files say what the camera is."""
    gps_m: float
    """One sigma of each horizontal axis. Heights are half as bad again."""
    height_m: float
    pitch: float


RIGS = {
    rig.name: rig
    for rig in (
        Rig("phone", Camera.from_colmap("SIMPLE_RADIAL", [490, 320, 240, 0.02], 640, 480), "exif", 3.0, 1.5, 4),
        Rig("dashcam", Camera.from_colmap("RADIAL", [420, 322, 238, -0.08, 0.01], 640, 480), "csv", 1.5, 1.4, 3),
        Rig(
            "fisheye", Camera.from_colmap("RADIAL_FISHEYE", [330, 400, 300, -0.02, 0.002], 800, 600), "csv", 2.0, 1.8, 0
        ),
        Rig("360", Camera.from_colmap(PANORAMA, [], 1600, 800), "gpano", 1.5, 2.3, 0),
        Rig("unknown", Camera.from_colmap("SIMPLE_RADIAL", [440, 320, 240, -0.04], 640, 480), "nothing", 3.0, 1.5, 2),
    )
}


@dataclass(frozen=True, eq=False)
class Shot:
    name: str
    sequence: str
    rig: Rig
    time: datetime
    center: Array
    """In the town's own metres."""
    rotation: Array
    """`cam_from_world`."""
    position: Array
    """The true longitude, latitude and altitude."""
    attitude: Array
    """The true heading, pitch and roll."""
    fix: Array
    """What the GPS gave for `position`."""
    gps_error_m: float
    compass: float


def survey(town: Town, rigs: Sequence[str | Rig] = ("dashcam",), step_m: float = 2.4, passes: int = 1) -> list[Shot]:
    """Every street, by drives that turn at some crossings and take the rigs in turn. A second pass drives back."""
    routes = [route[:: -1 if lap % 2 else 1] for lap in range(passes) for route in _routes(town)]
    return [
        shot
        for number, route in enumerate(routes)
        for shot in drive(town, route, rigs[number % len(rigs)], step_m, number)
    ]


def straight_street(town: Town, frames: int = 15, rig: str | Rig = "dashcam", step_m: float = 2.0) -> list[Shot]:
    """Eastward along the southernmost street, which is 64 m long for each unit of the town's size."""
    return drive(town, [BLOCK_M / 2 * 1j, BLOCK_M * complex(town.size[0], 0.5)], rig, step_m)[:frames]


def drive(town: Town, route: Sequence[complex], rig: str | Rig, step_m: float = 2.4, number: int = 0) -> list[Shot]:
    """Along corners given as `x + yj`, keeping to the right. `number` sets the names, the day and the noise."""
    rig, random = RIGS[rig] if isinstance(rig, str) else rig, np.random.default_rng([town.seed, 1, number])
    places, directions = _track(np.array(route), step_m)
    count = len(places)
    places = places + directions * 1j * (0.2 * _wander(random, count, 12) - _LANE_M)
    heights = town.ground(places.real, places.imag) + rig.height_m + 0.015 * _wander(random, count, 2)
    centers = np.column_stack([places.real, places.imag, heights])
    positions = town.geographic(centers)
    lon, lat = positions[:, :2].T
    climb, lean = (np.degrees(town.ground(toward.real, toward.imag)) for toward in (directions, directions * 1j))
    attitudes = np.column_stack(
        [90 - np.angle(directions, deg=True) - town.frame.north(lon, lat), climb + rig.pitch, lean]
    )
    attitudes += random.normal(0, (1.5, 1, 0.7)) + 0.5 * np.column_stack([_wander(random, count, 3) for _ in range(3)])
    attitudes[:, 0] %= 360
    drift = np.column_stack([_wander(random, count, _GPS_MEMORY_S / _SECONDS_APART) for _ in range(3)])
    errors = rig.gps_m * np.array([1, 1, 1.5]) * (0.8 * drift + random.normal(0, 0.6, (count, 3)))
    compass = (attitudes[:, 0] + 5 * _wander(random, count, 5)) % 360
    sequence, start = f"{rig.name}-{number:02}", datetime(2025, 5, 5, 9, tzinfo=UTC) + timedelta(days=number)
    times = (start + timedelta(seconds=index * _SECONDS_APART) for index in range(count))
    poses = centers, town.frame.rotations(lon, lat, attitudes), positions, attitudes
    columns = zip(
        times, *poses, town.geographic(centers + errors), np.linalg.norm(errors, axis=1), compass, strict=True
    )
    return [Shot(f"{sequence}/{sequence}-{index:04}.jpg", sequence, rig, *row) for index, row in enumerate(columns)]


def _routes(town: Town) -> list[list[complex]]:
    """From the west and the south edges to the other two. At a crossing, both drives turn or neither does."""
    columns, rows = town.size
    turns = np.random.default_rng([town.seed, 2]).random(town.size) < 0.4
    turns[0, 0] = True
    routes = []
    starts = [(complex(0, row), 1 + 0j) for row in range(rows)] + [
        (complex(column, 0), 1j) for column in range(columns)
    ]
    for square, heading in starts:
        route = [square - heading / 2]
        while square.real < columns and square.imag < rows:
            route.append(square)
            if turns[int(square.real), int(square.imag)]:
                heading = 1 + 1j - heading
            square += heading
        routes.append([(corner + 0.5 + 0.5j) * BLOCK_M for corner in (*route, square - heading / 2)])
    return routes


def _track(corners: Array, step_m: float) -> tuple[Array, Array]:
    """Places and unit directions along a route with rounded corners."""
    reached = np.concatenate([[0], np.cumsum(abs(np.diff(corners)))])
    steps = np.diff(np.interp(np.arange(0, reached[-1], _SAMPLE_M), reached, corners))
    steps = gaussian_filter1d(steps, 5 / _SAMPLE_M, mode="nearest")
    effort = np.cumsum(abs(steps) + _TURN_M * abs(np.gradient(np.unwrap(np.angle(steps)))))
    taken = np.arange(step_m / 2, effort[-1], step_m)
    directions = np.interp(taken, effort, steps)
    return np.interp(taken, effort, corners[0] + np.cumsum(steps)), directions / abs(directions)


def _wander(random: np.random.Generator, count: int, memory: float) -> Array:
    """Noise of unit variance that forgets its past over `memory` steps."""
    kept, values = np.exp(-1 / memory), random.normal(size=count)
    for index in range(1, count):
        values[index] = kept * values[index - 1] + np.sqrt(1 - kept**2) * values[index]
    return values
