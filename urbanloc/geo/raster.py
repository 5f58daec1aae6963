"""North-up rasters that carry their own georeferencing."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from urbanloc.geo.tiles import Bounds
from urbanloc.vision.arrays import Array

Layer = Literal["ortho", "dsm", "ground"]
Window = tuple[slice, slice]

_SNAP = 1e-4
"""An edge within this part of a pixel of a grid line is on it."""


class Grid(NamedTuple):
    """A window on the square pixels that are counted from the CRS's origin: columns eastward, rows southward."""

    resolution: float
    column: int
    row: int
    width: int
    height: int

    @classmethod
    def covering(cls, bounds: tuple[float, float, float, float], resolution: float) -> Self:
        west, south, east, north = (edge / resolution for edge in bounds)
        column, row = math.floor(west + _SNAP), math.floor(-north + _SNAP)
        width, height = math.ceil(east - _SNAP) - column, math.ceil(-south - _SNAP) - row
        return cls(resolution, column, row, max(width, 1), max(height, 1))

    @property
    def west(self) -> float:
        return self.column * self.resolution

    @property
    def north(self) -> float:
        return -self.row * self.resolution

    @property
    def bounds(self) -> Bounds:
        south, east = -(self.row + self.height) * self.resolution, (self.column + self.width) * self.resolution
        return Bounds(self.west, south, east, self.north)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def transform(self) -> tuple[float, float, float, float, float, float]:
        """The terms of rasterio's `Affine`."""
        return self.resolution, 0.0, self.west, 0.0, -self.resolution, self.north

    def to_world(self, columns: ArrayLike, rows: ArrayLike) -> tuple[Array, Array]:
        """The centre of the first pixel is (0.5, 0.5)."""
        return self.west + np.asarray(columns) * self.resolution, self.north - np.asarray(rows) * self.resolution

    def to_pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        return (np.asarray(x) - self.west) / self.resolution, (self.north - np.asarray(y)) / self.resolution

    def part(self, rows: slice, columns: slice) -> "Grid":
        width, height = columns.stop - columns.start, rows.stop - rows.start
        return Grid(
            self.resolution, self.column + int(columns.start), self.row + int(rows.start), int(width), int(height)
        )

    def window(self, part: "Grid") -> Window:
        """Where a part of this grid lies in its arrays."""
        top, left = part.row - self.row, part.column - self.column
        return slice(top, top + part.height), slice(left, left + part.width)

    def overlap(self, other: "Grid") -> "Grid | None":
        """What it shares with a grid of the same resolution."""
        column, row = max(self.column, other.column), max(self.row, other.row)
        width = min(self.column + self.width, other.column + other.width) - column
        height = min(self.row + self.height, other.row + other.height) - row
        return Grid(self.resolution, column, row, width, height) if width > 0 and height > 0 else None

    def padded(self, pixels: int) -> "Grid":
        return self.part(slice(-pixels, self.height + pixels), slice(-pixels, self.width + pixels))


@dataclass(frozen=True)
class Raster:
    grid: Grid
    values: Array
    """Colours as (rows, columns, 3) RGB bytes, 0 where missing; or heights as float32 metres, NaN where missing."""
    valid: Array

    @classmethod
    def empty(cls, grid: Grid, layer: Layer) -> Self:
        values = np.zeros((*grid.shape, 3), np.uint8) if layer == "ortho" else np.full(grid.shape, np.nan, np.float32)
        return cls(grid, values, np.zeros(grid.shape, bool))

    @classmethod
    def of_heights(cls, grid: Grid, heights: Array) -> Self:
        return cls(grid, heights, ~np.isnan(heights))

    def cropped(self, part: Grid) -> "Raster":
        window = self.grid.window(part)
        return Raster(part, self.values[window], self.valid[window])

    def paint(self, other: "Raster", combine: np.ufunc | None = None) -> None:
        """Lay the valid pixels of a raster of the same resolution over this one, or `combine` the two."""
        if (shared := self.grid.overlap(other.grid)) is None:
            return
        below, above = self.cropped(shared), other.cropped(shared)
        if combine:
            combine(below.values, above.values, out=below.values)
        elif above.valid.all() or not below.valid.any():
            below.values[:] = above.values
        else:
            np.copyto(
                below.values, above.values, where=above.valid[..., None] if above.values.ndim == 3 else above.valid
            )
        below.valid[:] |= above.valid

    def at(self, x: ArrayLike, y: ArrayLike) -> Array:
        """The value of the pixel under each point: NaN or 0 where there is none."""
        columns, rows = np.broadcast_arrays(*self.grid.to_pixels(x, y))
        inside = (columns >= 0) & (columns < self.grid.width) & (rows >= 0) & (rows < self.grid.height)
        missing = 0 if self.values.ndim == 3 else np.nan
        found = np.full(inside.shape + self.values.shape[2:], missing, self.values.dtype)
        found[inside] = self.values[rows[inside].astype(int), columns[inside].astype(int)]
        return found
