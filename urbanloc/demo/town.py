"""The town's plan: a grid of streets between buildings, with street objects whose centres are known.

Everything is a box that stands upright, in metres from the town's south-west corner.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from urbanloc.demo.paint import BLOCK_M, KERB_M, Color
from urbanloc.errors import InputError
from urbanloc.geo.frame import frame_of
from urbanloc.vision.arrays import Array

CRS = "EPSG:32632"
ORIGIN = (679_936.0, 5_334_016.0, 480.0)
"""A corner of every tile up to 1,024 m, where grid north is 1.8 degrees from true north."""
MAX_SIZE = 32

Metres = TypeVar("Metres", float, Array)

BUILDING, PLAIN, ROUND = range(3)
FACADE_M = 9.5
"""From a street's centre line."""
_DEPTH_M = 11.0
_WALLS = [(196, 170, 130), (170, 112, 92), (190, 186, 176), (150, 165, 160), (205, 180, 160), (160, 150, 170)]
_SIGNS = [(200, 45, 40), (35, 85, 190), (225, 190, 40), (40, 140, 80)]
_STEEL, _IRON = (110, 114, 118), (48, 46, 44)


class Box(NamedTuple):
    x: float
    y: float
    z: float
    half_length: float
    half_width: float
    half_height: float
    cos: float
    sin: float
    """Of the angle from east to the box's length."""
    kind: int
    """A `ROUND` box is cut to the disc in its largest face."""
    red: float
    green: float
    blue: float


@dataclass(frozen=True)
class StreetObject:
    class_name: str
    center: tuple[float, float, float]
    size: tuple[float, float, float]
    """Along the street, across it, and up."""


class Town:
    """`size` crossings each way (or east and north), one in each square of 64 m. The ground rises by `slope`."""

    def __init__(self, seed: int = 0, size: int | tuple[int, int] = 1, slope: tuple[float, float] = (0.012, -0.008)):
        self.seed, self.slope = seed, slope
        self.size = (size, size) if isinstance(size, int) else size
        if seed < 0 or not all(1 <= side <= MAX_SIZE for side in self.size):
            raise InputError(f"A town needs a seed of 0 or more, and a size from 1 to {MAX_SIZE}.")
        self.frame = frame_of(CRS)
        self.objects: list[StreetObject] = []
        self._random = np.random.default_rng(seed)
        self._parts: list[tuple[Box, int]] = []
        columns, rows = self.size
        for column, row in itertools.product(range(columns + 1), range(rows + 1)):
            self._add_block(complex(column, row) * BLOCK_M)
        for column, row, quarter in itertools.product(range(columns), range(rows), range(4)):
            crossing, outward = complex(column + 0.5, row + 0.5) * BLOCK_M, 1j**quarter
            self._furnish(crossing, outward)
            if not (0 <= column + outward.real < columns and 0 <= row + outward.imag < rows):
                self._add_building(crossing + outward * (BLOCK_M + _DEPTH_M / 2 - FACADE_M), outward * 1j, 2 * FACADE_M)
        self.boxes = np.array([box for box, _ in self._parts])
        """A row for each `Box`."""
        self.owners = np.array([owner for _, owner in self._parts])
        """The index in `objects` of each box, or -1."""

    def ground(self, x: Metres, y: Metres) -> Metres:
        return self.slope[0] * x + self.slope[1] * y

    def geographic(self, points: Array) -> Array:
        """Rows of longitude, latitude and altitude."""
        x, y, z = (np.reshape(points, (-1, 3)) + ORIGIN).T
        return np.column_stack([*self.frame.to_lonlat(x, y), z])

    def _add(
        self, place: complex, along: complex, height: float, size: Color, color: Color, kind: int = PLAIN, of: str = ""
    ) -> None:
        """A box centred `height` above the ground. With `of`, it is a street object of that class."""
        center = (place.real, place.imag, self.ground(place.real, place.imag) + height)
        box = Box(*center, size[0] / 2, size[1] / 2, size[2] / 2, along.real, along.imag, kind, *color)
        self._parts.append((box, len(self.objects) if of else -1))
        if of:
            self.objects.append(StreetObject(of, center, size))

    def _pick(self, colors: list[tuple[int, int, int]]) -> Color:
        red, green, blue = colors[self._random.integers(len(colors))] + self._random.uniform(-12, 12, 3)
        return red, green, blue

    def _add_building(self, place: complex, along: complex, length: float) -> None:
        height = 3.2 * self._random.integers(2, 6) + 0.6
        # It reaches below the ground, which slopes.
        self._add(place, along, height / 2 - 0.5, (length, _DEPTH_M, height + 1), self._pick(_WALLS), BUILDING)

    def _add_block(self, middle: complex) -> None:
        half = BLOCK_M / 2 - FACADE_M
        for along in (1, 1j, -1, -1j):
            walls = np.linspace(-half, half - _DEPTH_M, 4) + np.array([0, 1, 1, 0]) * self._random.uniform(-3, 3, 4)
            for start, end in itertools.pairwise(walls):
                front = half - self._random.uniform(-0.8, 1.2)
                self._add_building(
                    middle + along * complex((start + end) / 2, _DEPTH_M / 2 - front), along, end - start
                )

    def _furnish(self, crossing: complex, outward: complex) -> None:
        """One arm of a crossing, with one of each kind of thing at the kerb, in any order and on either side."""
        spots = [(distance, side) for distance in (11, 16, 21, 26, 30) for side in (1, -1)]
        kinds = ("lamp", "sign", "two signs", "signal", "bench", "bin", "drain", "poster", "car", "car")
        for kind, spot in zip(kinds, self._random.permutation(len(spots)), strict=True):
            distance, side = spots[spot]
            if kind in ("lamp", "two signs") or self._random.random() < 0.6:
                kerb = crossing + outward * complex(distance + self._random.uniform(-0.4, 0.4), side * KERB_M)
                self._add_at_kerb(kind, kerb, outward * side)
        if self._random.random() < 0.5:
            place = crossing + outward * complex(self._random.uniform(8, 30), self._random.uniform(-2.5, 2.5))
            self._add(place, outward, 0, (0.8, 0.8, 0.04), _IRON, ROUND, "manhole")

    def _add_at_kerb(self, kind: str, kerb: complex, along: complex) -> None:
        def add(inward: float, height: float, size: Color, color: Color, of: str = "", shape: int = PLAIN) -> None:
            self._add(kerb + along * 1j * inward, along, height, size, color, shape, of)

        inward, lift = self._random.uniform(0.5, 1.1), self._random.uniform(0, 0.4)
        match kind:
            case "lamp":
                height = 5 + 2 * lift
                add(inward, height / 2, (0.18, 0.18, height), _STEEL, "pole")
                add(inward - 0.6, height - 0.05, (0.07, 1.1, 0.07), _STEEL)
                add(inward - 1.5, height - 0.08, (0.4, 0.8, 0.25), (225, 222, 200), "street_light")
            case "sign" | "two signs":
                heights = [2.3 + lift, 3.15 + lift] if kind == "two signs" else [2.4 + lift]
                add(inward, heights[-1] / 2, (0.06, 0.06, heights[-1]), _STEEL)
                for height in heights:
                    shape = ROUND if self._random.random() < 0.5 else PLAIN
                    add(inward, height, (0.08, 0.7, 0.7), self._pick(_SIGNS), "traffic_sign", shape)
            case "signal":
                add(inward, 1.3, (0.1, 0.1, 2.6), _STEEL)
                add(inward, 3.1, (0.3, 0.35, 1.0), (40, 60, 45), "traffic_light")
            case "bench":
                add(inward + 1, 0.3, (1.8, 0.55, 0.6), (140, 92, 50), "bench")
            case "bin":
                add(inward, 0.48, (0.5, 0.5, 0.96), (45, 105, 70), "trash_can")
            case "drain":
                add(-0.4, 0, (0.8, 0.6, 0.04), _IRON, "catch_basin")
            case "poster":
                add(inward + 0.8, 0.3, (0.15, 0.3, 0.6), _STEEL)
                add(inward + 0.8, 1.5, (0.18, 1.2, 1.8), self._pick([(220, 120, 170), (90, 190, 200)]), "advertisement")
            case "car":
                color = self._pick([*_SIGNS, (200, 200, 205), (60, 62, 70)])
                add(-0.9, 0.55, (3.9, 1.7, 0.7), color)
                add(-0.9, 1.15, (2.1, 1.5, 0.5), (60, 72, 85))
