"""A city model as the search needs it: to be rendered, as a list of walls, and as a ground plan."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.render import Renderer

CELL_M = 2.0  # The ground plan's resolution, which is enough to tell buildings from streets.
MAX_CELLS = 2**27  # This bounds the plan to 128 MiB.
MAX_ROOF_M = 2000.0  # A larger triangle has an outlying corner, and would take too long to rasterize.
_MARGIN_CELLS = 512


class Walls(NamedTuple):
    """The shortest first. Places and directions are east + i north."""

    middles: Array
    directions: Array  # They may point either way along the wall.
    lengths: Array
    feet: Array
    tops: Array


class GroundPlan(NamedTuple):
    """Whether each cell has a roof, row after row. A plan of over `MAX_CELLS` is folded onto itself."""

    cells: Array
    width: int


class CityModel:
    def __init__(self, renderer: Renderer, triangles: Array) -> None:
        self.renderer = renderer
        corners = triangles[..., 0] + 1j * triangles[..., 1]
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        upright = abs(normals[:, 2]) < 0.2 * np.linalg.norm(normals, axis=1)
        chosen = upright if upright.any() else ~upright  # In a model of roofs alone, their edges must do.
        self.walls = _walls(corners[chosen], triangles[chosen, :, 2])
        self._tree = KDTree(np.column_stack([self.walls.middles.real, self.walls.middles.imag]))
        roofs = ~upright & (abs(corners - corners[:, :1]).max(axis=1) < MAX_ROOF_M)
        self.plan = _plan(corners[roofs] / CELL_M)

    def walls_near(self, places: Array, count: int) -> Array:
        """Return the indices (N, count) of the walls nearest to each place, the nearest first."""
        ranks = np.arange(min(count, self._tree.n)) + 1
        return np.asarray(self._tree.query(np.column_stack([places.real, places.imag]), ranks)[1])

    def roof_edges(self, xy: Array, reach_m: float, piece_m: float) -> Array:
        """Return the ends (N, 2, 3) of the tops of the walls in a square, cut into pieces of at most `piece_m`."""
        near = np.array(self._tree.query_ball_point(xy, reach_m, np.inf, return_sorted=True), int)
        counts = np.ceil(self.walls.lengths[near].clip(max=MAX_ROOF_M) / piece_m).astype(int)
        middles, directions, lengths, _, tops = (part[near].repeat(counts)[:, None] for part in self.walls)
        numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        ends = middles + directions * lengths * ((numbers[:, None] + (0, 1)) / counts.repeat(counts)[:, None] - 0.5)
        return np.dstack([ends.real, ends.imag, tops.repeat(2, axis=1)])


def _walls(corners: Array, heights: Array) -> Walls:
    sides = np.roll(corners, 1, axis=1) - corners
    longest = np.arange(len(sides)), abs(sides).argmax(axis=1)
    spans, middles = sides[longest], corners[longest] + sides[longest] / 2
    kept = np.unique(middles.round(1), return_index=True)[1]
    kept = kept[np.argsort(abs(spans[kept]), kind="stable")]
    spans, heights = spans[kept], heights[kept]
    return Walls(middles[kept], np.exp(1j * np.angle(spans)), abs(spans), heights.min(axis=1), heights.max(axis=1))


def _plan(corners: Array) -> GroundPlan:
    width, height = (
        _MARGIN_CELLS + (math.ceil(np.ptp(axis)) if axis.size else 0) for axis in (corners.real, corners.imag)
    )
    plan = GroundPlan(np.zeros(min(2 ** math.ceil(math.log2(width * height)), MAX_CELLS), np.uint8), width)
    _rasterize(plan, corners)
    return plan


@compiled
def _cell_index(plan: GroundPlan, place: complex) -> int:
    return (math.floor(place.imag) * plan.width + math.floor(place.real)) & (len(plan.cells) - 1)


@compiled
def _rasterize(plan: GroundPlan, triangles: Array) -> None:
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        for row in range(math.floor(min(a.imag, b.imag, c.imag)), math.ceil(max(a.imag, b.imag, c.imag))):
            for column in range(math.floor(min(a.real, b.real, c.real)), math.ceil(max(a.real, b.real, c.real))):
                place = complex(column + 0.5, row + 0.5)
                u, v, w = a - place, b - place, c - place
                turns = (u.conjugate() * v).imag, (v.conjugate() * w).imag, (w.conjugate() * u).imag
                if min(turns) >= 0 or max(turns) <= 0:
                    plan.cells[_cell_index(plan, place)] = 1


@compiled
def roof_fraction(plan: GroundPlan, rays: Array, turns: Array, shifts: Array) -> Array:
    """Return for each transform the fraction of `rays` (N, 2), in cells, that it takes onto a roof at either end."""
    shares = np.empty(len(turns))
    for move in range(len(turns)):
        turn, shift, count = turns[move], shifts[move], 0
        for ray in range(len(rays)):
            low, high = turn * rays[ray, 0] + shift, turn * rays[ray, 1] + shift
            count += plan.cells[_cell_index(plan, low)] | plan.cells[_cell_index(plan, high)]
        shares[move] = count / len(rays)
    return shares
