"""The colour of any point of the town's surfaces, computed from a hash so that nothing repeats.

A point is `(u, v)` in metres on its surface, and `(du, dv)` is the size of a pixel there. Every pattern is made of
rectangles, whose cover of a pixel is exact: textures are smooth at any distance and any grazing angle.
"""

import math

from urbanloc.vision.arrays import compiled

Color = tuple[float, float, float]

BLOCK_M = 64.0
KERB_M = 5.5
"""From a street's centre line."""
STOREY_M = 3.2


@compiled
def _hash(seed: int, column: int, row: int) -> int:
    bits = seed * 0x2545F4914F6CDD1D + column * 0x5851F42D4C957F2D + row * 0x14057B7EF767814F
    bits = (bits ^ (bits >> 31)) * 0x369DEA0F31A53F85
    return bits ^ (bits >> 29)


@compiled
def _share(bits: int, byte: int) -> float:
    return ((bits >> (8 * byte)) & 255) * (1 / 255)


@compiled
def _cover(at: float, width: float, low: float, high: float) -> float:
    """How much of a pixel's span lies between `low` and `high`, times its width."""
    return max(0.0, min(at + 0.5 * width, high) - max(at - 0.5 * width, low))


@compiled
def _patch(seed: int, per_m: float, u: float, v: float, du: float, dv: float) -> float:
    """From -1 to 1: a grid with a lighter or darker rectangle in each cell, which fades as pixels grow too large."""
    du, dv = du * per_m, dv * per_m
    strength = min(1.0, 2.0 - 3.0 * max(du, dv))
    if strength <= 0:
        return 0.0
    u, v = u * per_m, v * per_m
    column, row = math.floor(u), math.floor(v)
    bits = _hash(seed, column, row)
    across = _cover(u - column, du, 0.05 + 0.4 * _share(bits, 0), 0.95 - 0.4 * _share(bits, 1))
    up = _cover(v - row, dv, 0.05 + 0.4 * _share(bits, 2), 0.95 - 0.4 * _share(bits, 3))
    return strength * across * up / (du * dv) * (2 * _share(bits, 4) - 1)


@compiled
def _mix(under: Color, over: Color, share: float) -> Color:
    return (
        under[0] + share * (over[0] - under[0]),
        under[1] + share * (over[1] - under[1]),
        under[2] + share * (over[2] - under[2]),
    )


@compiled
def lit(color: Color, gain: float) -> Color:
    return color[0] * gain, color[1] * gain, color[2] * gain


@compiled
def worn(seed: int, color: Color, per_m: float, u: float, v: float, du: float, dv: float) -> Color:
    """A plain surface with marks at three scales, the largest `1 / per_m` apart."""
    marks = 0.35 * _patch(seed, per_m, u, v, du, dv)
    marks += 0.45 * _patch(seed + 1, per_m * 2.31, u, v, du, dv)
    marks += 0.4 * _patch(seed + 2, per_m * 5.87, u, v, du, dv)
    return lit(color, 1 + marks)


@compiled
def facade(seed: int, wall: Color, u: float, v: float, du: float, dv: float) -> Color:
    """Masonry with rows of windows, over shop fronts. `v` is the height above the ground."""
    bay = 2.2 + 1.2 * _share(_hash(seed, 0, 0), 0)
    column, storey = math.floor(u / bay), math.floor(v * (1 / STOREY_M))
    bits = _hash(seed + 3, column, storey)
    across, up = u - (column + 0.5) * bay, v - storey * STOREY_M
    if storey == 0:
        half, sill, head = bay * (0.2 + 0.25 * _share(bits, 0)), 1.2 * _share(bits, 1), 2.2 + 0.7 * _share(bits, 2)
        pane = (40 + 150 * _share(bits, 3), 40 + 130 * _share(bits, 4), 40 + 130 * _share(bits, 5))
    else:
        half, sill, head = 0.22 * bay, 0.8, 2.5
        blind = 1.0 + 1.5 * _share(bits, 0) ** 2
        pane = (45 * blind, 55 * blind, 68 * blind)
    per_area = min(1.0, max(0.0, 2.0 - 3.0 * du / bay)) / (du * dv)
    frame = _cover(across, du, -half - 0.1, half + 0.1) * _cover(up, dv, sill - 0.12, head + 0.12) * per_area
    glass = _cover(across, du, -half, half) * _cover(up, dv, sill, head) * per_area
    return worn(seed, _mix(_mix(wall, (215.0, 212.0, 205.0), frame), pane, glass), 0.61, u, v, du, dv)


@compiled
def ground(seed: int, x: float, y: float, dx: float, dy: float) -> Color:
    """Patched asphalt with dashed centre lines, between pavements. Streets run through the middle of each block."""
    east, north = x - (math.floor(x / BLOCK_M) + 0.5) * BLOCK_M, y - (math.floor(y / BLOCK_M) + 0.5) * BLOCK_M
    road = max(_cover(east, dx, -KERB_M, KERB_M) / dx, _cover(north, dy, -KERB_M, KERB_M) / dy)
    dash = max(
        _cover(east, dx, -0.08, 0.08) * _cover(abs(north) % 8, dy, 2.0, 5.0) * (abs(north) > 8),
        _cover(north, dy, -0.08, 0.08) * _cover(abs(east) % 8, dx, 2.0, 5.0) * (abs(east) > 8),
    )
    color = _mix(_mix((150.0, 145.0, 135.0), (92.0, 92.0, 96.0), road), (225.0, 225.0, 220.0), dash / (dx * dy))
    return worn(seed, color, 0.83, x, y, dx, dy)


@compiled
def sky(rise: float) -> Color:
    return _mix((208.0, 220.0, 232.0), (110.0, 155.0, 220.0), min(1.0, 1.6 * abs(rise)))
