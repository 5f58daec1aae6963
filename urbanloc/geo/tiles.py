"""The tile grid: squares of 2**level metres, counted from the origin of the region's CRS."""

import math
from typing import NamedTuple, Self


class Bounds(NamedTuple):
    """A box that holds its west and south edges, and not the other two."""

    west: float
    south: float
    east: float
    north: float


class Tile(NamedTuple):
    level: int
    x: int
    y: int

    @classmethod
    def at(cls, level: int, easting: float, northing: float) -> Self:
        return cls(level, math.floor(easting / 2**level), math.floor(northing / 2**level))

    @property
    def size(self) -> float:
        return 2.0**self.level

    @property
    def center(self) -> tuple[float, float]:
        return (self.x + 0.5) * self.size, (self.y + 0.5) * self.size

    def bounds(self, halo: float = 0.0) -> Bounds:
        west, south = self.x * self.size, self.y * self.size
        return Bounds(west - halo, south - halo, west + self.size + halo, south + self.size + halo)

    def __str__(self) -> str:
        return f"{self.level}/{self.x}/{self.y}"
