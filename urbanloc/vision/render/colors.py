"""Colours as one word of red, green, blue and alpha: from the orthophoto, or else grey lit by a fixed sun."""

import math
from typing import Any

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.render.grids import Patch, Pyramid, mipmap
from urbanloc.vision.render.meshes import dot
from urbanloc.vision.render.packets import HALF, TINY, ZERO, Real, Vector, kernel, real

SUN = real(-0.36), real(0.48), real(0.8)
MID_GREY, CONTRAST = real(130), real(105)
_EVEN_BYTES, _HALVES = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0080008000800080)


def pack_ortho(grid: Patch | None, origin: Array) -> Pyramid:
    if grid is None or not grid.values.size:
        grid = Patch(np.zeros((1, 1, 4), np.uint8), origin[0], origin[1], 1)
    # Multiplied by alpha, gaps add no colour of their own to a blend.
    words = cv2.cvtColor(np.ascontiguousarray(grid.values), cv2.COLOR_RGBA2mRGBA).view(np.uint32)[..., 0]
    return mipmap(words, _downsample, grid.west - origin[0], grid.north - origin[1], grid.cell)


def _downsample(words: Array) -> Array:
    half = cv2.resize(words[..., None].view(np.uint8), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return np.asarray(half.view(np.uint32)[..., 0])


@kernel
def sample_ortho(ortho: Pyramid, x: Real, y: Real, footprint: Real) -> int:
    """Sample the orthophoto bilinearly, in the coarsest level whose cells fit in the pixel's footprint in metres."""
    u, v, span = (x - ortho.west) * ortho.per_metre, (ortho.north - y) * ortho.per_metre, footprint * ortho.per_metre
    if not (ZERO <= u <= real(ortho.levels[0, 1]) and ZERO <= v <= real(ortho.levels[0, 2])):
        return 0
    level = 0
    while int(span) >> level > 1 and level + 1 < len(ortho.levels):
        level += 1
    start, width, height = ortho.levels[level, 0], ortho.levels[level, 1], ortho.levels[level, 2]
    # In 256ths of a cell, from the centre of the first one.
    across, down = max((int(u * real(256)) >> level) - 128, 0), max((int(v * real(256)) >> level) - 128, 0)
    west, east = across >> 8, min((across >> 8) + 1, width - 1)
    north, south = start + (down >> 8) * width, start + min((down >> 8) + 1, height - 1) * width
    upper = _blend(_spread(ortho.cells, north + west), _spread(ortho.cells, north + east), across & 255)
    lower = _blend(_spread(ortho.cells, south + west), _spread(ortho.cells, south + east), across & 255)
    color = _blend(upper, lower, down & 255)
    return int(np.int64((color | color >> np.uint64(24)) & np.uint64(0xFFFFFFFF)))


@kernel
def _spread(cells: Array, index: int) -> Any:
    """Read a colour into 64 bits, with a byte of room above each of its four channels."""
    color = np.uint64(cells[np.uint64(index)])
    return (color | color << np.uint64(24)) & _EVEN_BYTES


@kernel
def _blend(first: Any, second: Any, weight: int) -> Any:
    """Interpolate all four channels at once."""
    return (first * np.uint64(256 - weight) + second * np.uint64(weight) + _HALVES) >> np.uint64(8) & _EVEN_BYTES


@kernel
def is_wall(normal: Vector) -> bool:
    return bool(abs(normal[2]) < HALF * HALF * math.sqrt(dot(normal, normal)))


@kernel
def shade(color: int, normal: Vector, ray: Vector) -> int:
    """Composite over Lambertian grey. Alpha stays, and so tells the orthophoto from shading."""
    light = dot(normal, SUN) / math.sqrt(dot(normal, normal) + TINY)
    grey = int(MID_GREY + CONTRAST * (light if dot(normal, ray) < ZERO else -light))
    return color + grey * (255 - (color >> 24)) // 255 * 0x010101
