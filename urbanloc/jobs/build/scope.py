"""The part of a region in which a stage's units may have changed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from urbanloc.storage.squares import SIDE_M

MAX_SQUARES = 50_000
"""A change of more squares, about 200 km², is planned sooner with the rest of the region than square by square."""

Cell = tuple[int, int]
Span = Sequence[int]
"""The first and last cells of a box: west, south, east and north."""


@dataclass(frozen=True)
class Scope:
    tiles: set[Cell]
    """Those within reach of a change."""
    squares: set[Cell]
    """Those within reach of the tiles. They hold every image that the tiles' fingerprints depend on."""

    @property
    def parameters(self) -> dict[str, list[int]]:
        lists = {"tile": sorted(self.tiles), "square": sorted(self.squares)}
        return {
            f"{name}_{axis}": [cell[index] for cell in cells]
            for name, cells in lists.items()
            for index, axis in enumerate(("xs", "ys"))
        }


def scope_of(changes: Sequence[Span], tile_m: int, reach_m: float | None) -> Scope | None:
    """`changes` are in squares. Returns None for the whole region."""
    if (
        reach_m is None
        or sum((east - west + 1) * (north - south + 1) for west, south, east, north in changes) > MAX_SQUARES
    ):
        return None
    margin_m = reach_m and reach_m + 1  # A raster or a building counts even if it only touches a halo.
    tiles = _cells_near(changes, SIDE_M, margin_m, tile_m)
    return Scope(tiles, _cells_near(((x, y, x, y) for x, y in tiles), tile_m, margin_m, SIDE_M))


def _cells_near(spans: Iterable[Span], span_cell_m: int, margin_m: float, cell_m: int) -> set[Cell]:
    def along(first: int, last: int) -> range:
        low, high = first * span_cell_m - margin_m, (last + 1) * span_cell_m + margin_m
        return range(math.floor(low / cell_m), math.ceil(high / cell_m))

    return {cell for west, south, east, north in spans for cell in product(along(west, east), along(south, north))}
