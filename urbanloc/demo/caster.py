"""Photographs the town by casting rays. It shares nothing with the product's renderer, so it can serve as its truth."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from urbanloc.demo import paint
from urbanloc.demo.town import BUILDING, ROUND, Town
from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.camera import Camera

GROUND, SKY = -1, -2
_SECTORS = 1024
_SUBPIXELS = np.array([(-0.375, -0.125), (0.125, -0.375), (0.375, 0.125), (-0.125, 0.375)], np.float32)


class View(NamedTuple):
    rgb: Array
    distance: Array
    """Metres along each pixel's ray; infinite in the sky."""
    boxes: Array
    """The row of `Town.boxes` that each pixel shows, or `GROUND` or `SKY`."""


def render(town: Town, camera: Camera, rotation: Array, center: Array) -> View:
    """`rotation` is `cam_from_world`, and `center` is in the town's own metres."""
    rays, shape, pixel = _ray_grid(camera), (camera.height, camera.width), 1 / camera.focal
    center, rotation = np.array(center, float), np.array(rotation, float, order="C")
    scene = (rotation, center, pixel, town.seed, np.array(town.slope), town.boxes, *_sectors(town.boxes, center, pixel))
    rgb, distance, boxes = _cast(rays.reshape(-1, 3), *scene)
    rgb, boxes = rgb.reshape(*shape, 3), boxes.reshape(shape)
    rows, columns = _outlines(boxes)
    right, down = (rays[rows + i, columns + j] - rays[rows - i, columns - j] for i, j in ((0, 1), (1, 0)))
    finer = np.concatenate([rays[rows, columns] + right * (x / 2) + down * (y / 2) for x, y in _SUBPIXELS])
    rgb[rows, columns] = _cast(finer, *scene)[0].reshape(4, -1, 3).mean(axis=0, dtype=np.float32) + 0.5
    return View(rgb, distance.reshape(shape), boxes)


@lru_cache(maxsize=8)
def _ray_grid(camera: Camera) -> Array:
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1) + 0.5
    return camera.rays(pixels).astype(np.float32).reshape(camera.height, camera.width, 3)


def _outlines(boxes: Array) -> tuple[Array, Array]:
    """The pixels on either side of every edge between two boxes, but for the image's border."""
    inner = boxes[1:-1, 1:-1]
    edge = (inner != boxes[1:-1, 2:]) | (inner != boxes[1:-1, :-2]) | (inner != boxes[2:, 1:-1])
    rows, columns = np.divmod(np.flatnonzero(edge | (inner != boxes[:-2, 1:-1])), inner.shape[1])
    return rows + 1, columns + 1


def _sectors(boxes: Array, center: Array, pixel: float) -> tuple[Array, Array, Array]:
    """The boxes in each sector of bearing, nearest first; and the least range and the span of gradients of each."""
    place, along = (boxes[:, 0] - center[0]) + 1j * (boxes[:, 1] - center[1]), boxes[:, 6] + 1j * boxes[:, 7]
    length, width = boxes[:, 3], boxes[:, 4]
    corners = place + along * (np.outer([1, 1, -1, -1], length) + np.outer([1j, -1j, 1j, -1j], width))
    local = place / along
    near = np.hypot((abs(local.real) - length).clip(0), (abs(local.imag) - width).clip(0)) + 1e-9
    far = abs(corners).max(axis=0)
    bottom, top = boxes[:, 2] - center[2] + np.outer([-1, 1], boxes[:, 5])
    limits = np.column_stack([near, np.minimum(bottom / near, bottom / far), np.maximum(top / near, top / far)])
    bearings = _bearing.py_func(corners.real, corners.imag)  # type: ignore[attr-defined]
    bearings = bearings[0] + (bearings - bearings[0] + _SECTORS / 2) % _SECTORS - _SECTORS / 2
    first = np.floor(bearings.min(axis=0)).astype(int)
    counts = np.where(near < 1e-6, _SECTORS, np.floor(bearings.max(axis=0)).astype(int) - first + 1)
    counts[boxes[:, 3:6].max(axis=1) < near * pixel] = 0
    order = np.argsort(near)
    members = np.repeat(order, counts[order])
    steps = np.arange(len(members)) - np.repeat(np.cumsum(counts[order]) - counts[order], counts[order])
    sectors = ((first[members] + steps) % _SECTORS).astype(np.int16)
    starts = np.concatenate([[0], np.cumsum(np.bincount(sectors, minlength=_SECTORS))])
    return starts, members[np.argsort(sectors, kind="stable")], limits


@compiled
def _bearing(x: float, y: float) -> float:
    """Grows with the angle, from 0 to `_SECTORS`, and is far cheaper than it."""
    return ((1 - 2 * (y < 0)) * (1 - x / (abs(x) + abs(y) + 1e-30)) + 4 * (y < 0)) * (_SECTORS / 4)


@compiled
def _slab(origin: float, direction: float, half: float) -> tuple[float, float]:
    inverse = 1 / direction
    middle, reach = -origin * inverse, half * abs(inverse)
    return middle - reach, middle + reach


@compiled
def _cast(
    rays: Array,
    rotation: Array,
    center: Array,
    pixel: float,
    seed: int,
    slope: Array,
    boxes: Array,
    starts: Array,
    members: Array,
    limits: Array,
) -> tuple[Array, Array, Array]:
    rgb, distances, hits = (
        np.empty((len(rays), 3), np.uint8),
        np.empty(len(rays), np.float32),
        np.empty(len(rays), np.int32),
    )
    altitude = center[2] - slope[0] * center[0] - slope[1] * center[1]
    for i in range(len(rays)):
        x = rays[i, 0] * rotation[0, 0] + rays[i, 1] * rotation[1, 0] + rays[i, 2] * rotation[2, 0] + 1e-13
        y = rays[i, 0] * rotation[0, 1] + rays[i, 1] * rotation[1, 1] + rays[i, 2] * rotation[2, 1] + 2e-13
        z = rays[i, 0] * rotation[0, 2] + rays[i, 1] * rotation[1, 2] + rays[i, 2] * rotation[2, 2] + 3e-13
        descent, flat = slope[0] * x + slope[1] * y - z, math.sqrt(x * x + y * y)
        best, hit = (altitude / descent, GROUND) if descent > 0 else (math.inf, SKY)
        # The point on the surface, and the ray's parts along its two axes and its normal.
        u, v, face, ray_u, ray_v, ray_n = center[0] + best * x, center[1] + best * y, 2, x, y, descent
        sector = int(_bearing(x, y)) & (_SECTORS - 1)
        for member in range(starts[sector], starts[sector + 1]):
            b = members[member]
            if limits[b, 0] > best * flat:
                break
            if z < limits[b, 1] * flat or z > limits[b, 2] * flat:
                continue
            east, north, up = center[0] - boxes[b, 0], center[1] - boxes[b, 1], center[2] - boxes[b, 2]
            cos, sin = boxes[b, 6], boxes[b, 7]
            along, across = east * cos + north * sin, north * cos - east * sin
            ray_along, ray_across = x * cos + y * sin, y * cos - x * sin
            in_0, out_0 = _slab(along, ray_along, boxes[b, 3])
            in_1, out_1 = _slab(across, ray_across, boxes[b, 4])
            in_2, out_2 = _slab(up, z, boxes[b, 5])
            entry = max(in_0, max(in_1, in_2))
            if entry <= 0 or entry >= best or entry > min(out_0, min(out_1, out_2)):
                continue
            along, across, up = along + entry * ray_along, across + entry * ray_across, up + entry * z
            if boxes[b, 8] == ROUND and along * along + across * across + up * up > boxes[b, 4] ** 2:
                continue
            best, hit = entry, b
            if entry == in_0:
                u, v, face, ray_u, ray_v, ray_n = across, up, 0, ray_across, z, ray_along
            elif entry == in_1:
                u, v, face, ray_u, ray_v, ray_n = along, up, 1, ray_along, z, ray_across
            else:
                u, v, face, ray_u, ray_v, ray_n = along, across, 2, ray_along, ray_across, z
        spread = best * pixel / abs(ray_n)
        du, dv = spread * math.sqrt(ray_n * ray_n + ray_u * ray_u), spread * math.sqrt(ray_n * ray_n + ray_v * ray_v)
        if hit == SKY:
            color = paint.sky(z)
        elif hit == GROUND:
            color = paint.ground(-8 * seed - 8, u, v, du, dv)
        else:
            pattern = ((seed << 20) + hit) * 32 + face * 8 + 4 * (ray_n > 0)
            color = boxes[hit, 9], boxes[hit, 10], boxes[hit, 11]
            if boxes[hit, 8] != BUILDING:
                color = paint.worn(pattern, color, 1.9, u, v, du, dv)
            elif face == 2:
                color = paint.worn(pattern, paint.lit(color, 0.7), 0.3, u, v, du, dv)
            else:
                color = paint.facade(pattern, color, u, v + boxes[hit, 5] - 1, du, dv)
            color = paint.lit(color, 0.82 if face == 0 else 1.0)
        rgb[i, 0], rgb[i, 1] = min(255.0, max(0.0, color[0])), min(255.0, max(0.0, color[1]))
        rgb[i, 2], distances[i], hits[i] = min(255.0, max(0.0, color[2])), best, hit
    return rgb, distances, hits
