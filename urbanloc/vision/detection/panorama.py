"""Cuts a panorama into the perspective views that models were trained on, and puts what they find back."""

import math
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.detection.found import Found

YAWS = (0.0, math.pi / 2, math.pi, -math.pi / 2)
REACH = math.tan(math.radians(55))
"""Half a view's width, in focal lengths. Views overlap, so that a thing on a border is whole in one of them."""
OWN_REACH = math.tan(math.radians(48))
"""Whatever is centred further out is left to the next view."""


def cut(pixels: Array, camera: Camera, side: int) -> dict[float, Array]:
    """Square, level views by their yaw. A partial panorama has none where it shows nothing."""
    camera = camera.resized(pixels.shape[1], pixels.shape[0])
    return {yaw: cv2.remap(pixels, *maps, cv2.INTER_LINEAR) for yaw, maps in _maps(camera, side).items()}


def native_side(camera: Camera) -> int:
    """Return the side of a view whose middle is as fine as the panorama."""
    return round(2 * REACH * camera.lens[0])


def restore(found: list[Found], camera: Camera, yaw: float) -> list[Found]:
    """From the view at `yaw` into the panorama."""
    size, restored = np.array([camera.width, camera.height]), []
    turn = _circumference(camera) / camera.width
    for each in found:
        left, top, right, bottom = each.box
        x, y = (left + right) / 2, (top + bottom) / 2
        if abs(2 * x - 1) * REACH > OWN_REACH:
            continue
        # A box's corners lie outside the object, and would swell it.
        edges = np.array([[left, y], [x, top], [right, y], [x, bottom]])
        points = _in_panorama(edges if each.outline is None else np.vstack([edges, each.outline]), camera, yaw) / size
        points[:, 0] = np.unwrap(points[:, 0], period=turn)
        if turn < 1.001:
            points[:, 0] -= math.floor(points[:, 0].min())
        points = points.clip(0, (2 if turn < 1.001 else 1, 1))
        box = np.concatenate([points.min(axis=0), points.max(axis=0)])
        restored.append(replace(each, box=box, outline=None if each.outline is None else points[4:]))
    return restored


@lru_cache(maxsize=4)
def _maps(camera: Camera, side: int) -> dict[float, tuple[Array, Array]]:
    steps = (np.arange(side) + 0.5) / side
    grid, maps = np.stack(np.meshgrid(steps, steps), axis=2).reshape(-1, 2), {}
    for yaw in YAWS:
        sources = _in_panorama(grid, camera, yaw)
        seen = camera.sees(sources)
        if seen.mean() > 0.02:
            # Clipped to the outermost pixels' centres, so that the seam is not drawn as a dark line.
            sources = np.where(seen[:, None], (sources - 0.5).clip(0, (camera.width - 1, camera.height - 1)), -9)
            columns, rows = sources.T.reshape(2, side, side).astype(np.float32)
            maps[yaw] = cv2.convertMaps(columns, rows, cv2.CV_16SC2)
    return maps


def _in_panorama(fractions: Array, camera: Camera, yaw: float) -> Array:
    x, y = ((2 * fractions - 1) * REACH).T
    longitude = (np.arctan(x) + yaw + math.pi) % math.tau - math.pi
    return np.asarray(np.column_stack([longitude, np.arctan2(y, np.hypot(x, 1))]) * camera.lens[:2] + camera.lens[2:4])


def _circumference(camera: Camera) -> float:
    return camera.lens[0] * math.tau
