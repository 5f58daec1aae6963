"""North-up grids, and the pyramids that kernels read them from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.render.packets import Real, real


class Patch(NamedTuple):
    """Heights with NaN for gaps, or RGBA bytes with an alpha of 0 for gaps. `west` and `north` are its outer edges."""

    values: Array
    west: float
    north: float
    cell: float


class Pyramid(NamedTuple):
    cells: Array  # Every level, row by row, each half the size of the one before.
    levels: Array  # Each level's start in `cells`, its width and its height.
    west: Real
    north: Real
    per_metre: Real


def mipmap(base: Array, halve: Callable[[Array], Array], west: float, north: float, cell: float) -> Pyramid:
    """Build a mipmap by applying `halve` until one cell is left. `cell` is the base's resolution in metres."""
    levels = [base]
    while levels[-1].size > 1:
        rows, columns = levels[-1].shape
        levels.append(halve(np.pad(levels[-1], ((0, rows % 2), (0, columns % 2)), "edge")))
    starts = np.cumsum([0] + [level.size for level in levels[:-1]])
    table = np.array([(start, *level.shape[::-1]) for start, level in zip(starts, levels, strict=True)], np.int64)
    return Pyramid(np.concatenate([level.ravel() for level in levels]), table, real(west), real(north), real(1 / cell))
