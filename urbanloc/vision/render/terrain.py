"""Casting rays on a height grid.

The surface joins the centres of the cells. Each square between four centres is two triangles, split from its
south-west corner to its north-east one. It is seen from above only, so a camera under a tree still sees out.
In here, u and v count squares eastward and southward.
"""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.render.grids import Patch, Pyramid, mipmap
from urbanloc.vision.render.packets import (
    HALF,
    HUGE,
    ONE,
    TERRAIN,
    TINY,
    ZERO,
    Beam,
    Packet,
    Real,
    Vector,
    clip_slab,
    from_ordered,
    kernel,
    ordered,
    real,
)

MARGIN = real(0.01)  # In metres or squares, so that rounding lets no ray slip through a seam.
EPSILON = real(1e-6)  # The same margin, as a fraction of a distance.
SHORT_STRIDE = real(4)  # Across this few squares, triangles are tested and the stride is not halved again.
WIDEST_BEAM = real(24)  # The rays of a beam that is wider, in squares, are traced singly.

Block = tuple[int, int, int, int]  # The first and last column, and the first and last row.


class Terrain(NamedTuple):
    heights: Array
    tops: Pyramid  # A maximum mipmap: the highest point of each square, and of each block of them.
    bottom: Real


def pack_terrain(grid: Patch | None, origin: Array) -> Terrain:
    if grid is None or min(grid.values.shape) < 2:
        grid = Patch(np.full((2, 2), np.nan), origin[0], origin[1], 1)
    heights = np.array(grid.values, np.float32, order="C")
    tops = np.maximum(heights[:-1], heights[1:])
    tops = np.fmax(np.maximum(tops[:, :-1], tops[:, 1:]), -HUGE)
    west, north = grid.west + grid.cell / 2 - origin[0], grid.north - grid.cell / 2 - origin[1]
    bottom = np.fmin.reduce(heights, axis=None, initial=HUGE) - ONE
    return Terrain(np.fmax(heights, bottom, out=heights), mipmap(tops, _highest, west, north, grid.cell), bottom)


def _highest(tops: Array) -> Array:
    rows = np.maximum(tops[::2], tops[1::2])
    return np.asarray(np.maximum(rows[:, ::2], rows[:, 1::2]))


@kernel
def intersect_terrain(terrain: Terrain, beam: Beam, packet: Packet) -> None:
    """Intersect the packet with the height field, first as one beam and then ray by ray."""
    lanes = len(packet.hit)
    reached = _march(terrain, beam.origin, packet, 0, lanes, beam.near)
    if lanes > 1 and reached < HUGE:
        for lane in range(lanes):
            if packet.distance[lane] > reached:
                _march(terrain, beam.origin, packet, lane, 1, max(beam.near, reached - reached * MARGIN))


@kernel
def _march(terrain: Terrain, camera: Vector, packet: Packet, first: int, lanes: int, nearest: Real) -> Real:
    """Follow some rays as one beam, in strides that double while it is clear of the terrain and halve when not.

    Returns the distance at which they had spread too far apart to be worth following together, if they did.
    """
    tops, scale = terrain.tops, terrain.tops.per_metre
    origin = (camera[0] - tops.west) * scale, (tops.north - camera[1]) * scale, camera[2]
    low, high, far = _active_bounds(packet, first, lanes, nearest, scale)
    near, limit = _span(terrain, origin, low, high, nearest, far)
    far, stride, done = limit, limit - near, (0, -1, 0, -1)
    while near < far:
        end = min(near + stride, far)
        top = _top_of_block(tops, _block_under(tops, origin, low, high, near, end)) + MARGIN
        if origin[2] + min(low[2] * near, low[2] * end) > top:
            near, stride = end, stride + stride
            continue
        if low[2] < ZERO:
            near = max(near, (top - origin[2]) / low[2])
        width = max(high[0] - low[0], high[1] - low[1]) * near
        if stride * max(-low[0], high[0], -low[1], high[1]) > max(SHORT_STRIDE, width) and stride > near * EPSILON:
            stride *= HALF
            continue
        if width > WIDEST_BEAM:
            return near
        block = _block_under(tops, origin, low, high, near, end)
        _intersect_block(terrain, origin, low, high, block, done, packet, first, lanes, nearest)
        near, done = end, block
        low, high, far = _active_bounds(packet, first, lanes, near, scale)
        far = min(far, limit)
    return HUGE


@kernel
def _block_under(tops: Pyramid, origin: Vector, low: Vector, high: Vector, near: Real, far: Real) -> Block:
    """Return the squares that a beam passes over between two distances."""
    last_u, last_v = real(tops.levels[0, 1] - 1), real(tops.levels[0, 2] - 1)
    west = int(_clamp(origin[0] + min(low[0] * near, low[0] * far) - MARGIN, last_u))
    east = int(_clamp(origin[0] + max(high[0] * near, high[0] * far) + MARGIN, last_u))
    north = int(_clamp(origin[1] + min(low[1] * near, low[1] * far) - MARGIN, last_v))
    south = int(_clamp(origin[1] + max(high[1] * near, high[1] * far) + MARGIN, last_v))
    return west, east, north, south


@kernel
def _active_bounds(packet: Packet, first: int, lanes: int, near: Real, scale: Real) -> tuple[Vector, Vector, Real]:
    """Return the bounds of the rays that have hit nothing yet, in squares a metre, and how far they may go."""
    low_x = low_y = low_z = ordered(ONE)
    high_x = high_y = high_z = ordered(-ONE)
    far = ordered(ZERO)
    for offset in range(lanes):
        lane = np.uint64(first + offset)
        x, y, z, distance = packet.x[lane], packet.y[lane], packet.z[lane], packet.distance[lane]
        aside = ZERO if distance > near else HUGE
        low_x, high_x = min(low_x, ordered(x + aside)), max(high_x, ordered(x - aside))
        low_y, high_y = min(low_y, ordered(y + aside)), max(high_y, ordered(y - aside))
        low_z, high_z = min(low_z, ordered(z + aside)), max(high_z, ordered(z - aside))
        far = max(far, ordered(distance))
    low = from_ordered(low_x) * scale, from_ordered(high_y) * -scale, from_ordered(low_z)
    high = from_ordered(high_x) * scale, from_ordered(low_y) * -scale, from_ordered(high_z)
    return low, high, from_ordered(far)


@kernel
def _span(terrain: Terrain, origin: Vector, low: Vector, high: Vector, near: Real, far: Real) -> tuple[Real, Real]:
    """Clip a beam to the terrain's bounding box."""
    width, height, top = real(terrain.tops.levels[0, 1]), real(terrain.tops.levels[0, 2]), terrain.tops.cells[-1]
    if top < terrain.bottom:
        return far, far
    near, far = clip_slab(-origin[0], width - origin[0], ONE / low[0], ONE / high[0], near, far)
    near, far = clip_slab(-origin[1], height - origin[1], ONE / low[1], ONE / high[1], near, far)
    return clip_slab(terrain.bottom - origin[2], top + ONE - origin[2], ONE / low[2], ONE / high[2], near, far)


@kernel
def _intersect_block(
    terrain: Terrain,
    origin: Vector,
    low: Vector,
    high: Vector,
    block: Block,
    done: Block,
    packet: Packet,
    first: int,
    lanes: int,
    near: Real,
) -> None:
    """Try each square of a block that is not in the block before, unless the beam passes over or beside it."""
    per_west, per_east, per_north, per_south = ONE / low[0], ONE / high[0], ONE / low[1], ONE / high[1]
    for j in range(block[2], block[3] + 1):
        v = origin[1] - real(j)
        enters, leaves = clip_slab(-v, ONE - v, per_north, per_south, ZERO, HUGE)
        for i in range(block[0], block[1] + 1):
            u = origin[0] - real(i)
            start, end = clip_slab(-u, ONE - u, per_west, per_east, enters, leaves)
            is_new = not (done[0] <= i <= done[1] and done[2] <= j <= done[3])
            lowest = origin[2] + min(low[2] * start, low[2] * end)
            if is_new & (start <= end + end * EPSILON) & (lowest <= _top(terrain.tops, 0, i, j) + MARGIN):
                corners = _corners(terrain.heights, i, j)
                _intersect_square((u, v, origin[2]), corners, terrain.tops.per_metre, packet, first, lanes, near)


@kernel
def _intersect_square(
    origin: Vector,
    corners: tuple[Real, Real, Real, Real],
    scale: Real,
    packet: Packet,
    first: int,
    lanes: int,
    near: Real,
) -> None:
    """Intersect both triangles of a square whose north-west corner is at u = v = 0."""
    (u, v, z), (a, b, c, d) = origin, corners
    overlap = EPSILON * (abs(u) + abs(v) + real(100))
    for offset in range(lanes):
        lane = np.uint64(first + offset)
        du, dv, dz = packet.x[lane] * scale, packet.y[lane] * -scale, packet.z[lane]
        north_west = _distance_to_half((u, v, z - a), (du, dv, dz), b - a, c - a, overlap, near)
        south_east = _distance_to_half((ONE - u, ONE - v, z - d), (-du, -dv, dz), c - d, b - d, overlap, near)
        distance = min(north_west, south_east)
        nearer = distance < packet.distance[lane]
        packet.distance[lane] = distance if nearer else packet.distance[lane]
        packet.hit[lane] = np.int32(TERRAIN) if nearer else packet.hit[lane]


@kernel
def _distance_to_half(origin: Vector, ray: Vector, along_u: Real, along_v: Real, overlap: Real, near: Real) -> Real:
    """To a triangle that has its right angle at u = v = z = 0, and these rises along u and v. A miss gives `HUGE`."""
    above = origin[2] - along_u * origin[0] - along_v * origin[1]
    distance = above / max(along_u * ray[0] + along_v * ray[1] - ray[2], TINY)
    u, v = origin[0] + ray[0] * distance, origin[1] + ray[1] * distance
    return distance if (min(u, v, ONE - u - v) >= -overlap) & (distance > near) else HUGE


@kernel
def _top_of_block(tops: Pyramid, block: Block) -> Real:
    west, east, north, south = block
    level = 0
    while max(east - west, south - north) > 1 << level:
        level += 1
    upper = max(_top(tops, level, west, north), _top(tops, level, east, north))
    return max(upper, _top(tops, level, west, south), _top(tops, level, east, south))


@kernel
def terrain_normal(terrain: Terrain, x: Real, y: Real) -> Vector:
    tops = terrain.tops
    i = int(_clamp((x - tops.west) * tops.per_metre, real(tops.levels[0, 1] - 1)))
    j = int(_clamp((tops.north - y) * tops.per_metre, real(tops.levels[0, 2] - 1)))
    a, b, c, d = _corners(terrain.heights, i, j)
    return (a + c - b - d) * HALF, (c + d - a - b) * HALF, ONE / tops.per_metre


@kernel
def _corners(heights: Array, i: int, j: int) -> tuple[Real, Real, Real, Real]:
    west, east, north, south = np.uint64(i), np.uint64(i + 1), np.uint64(j), np.uint64(j + 1)
    return heights[north, west], heights[north, east], heights[south, west], heights[south, east]


@kernel
def _top(tops: Pyramid, level: int, i: int, j: int) -> Real:
    row = np.uint64(level)
    return tops.cells[np.uint64(tops.levels[row, 0] + (j >> level) * tops.levels[row, 1] + (i >> level))]


@kernel
def _clamp(value: Real, last: Real) -> Real:
    return max(ZERO, min(value, last))
