"""A photo as it would look from straight above with north up, had it been taken at some attitude."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR
from urbanloc.vision.models.backbone import PATCH

MIN_DEPRESSION = math.radians(12)
MAX_RANGE_RATIO = 2.5
"""Ground that is so many times as far as the nearest is too blurred and too hidden to be of use."""


@dataclass(frozen=True)
class Look:
    image: Array
    shown: Array
    """Which of its patches the photo covers."""
    cell: float
    """The width of a patch on the ground, over the camera's height."""
    middle: tuple[float, float]
    """East and north from below the camera, over its height."""
    rotation: Array

    @property
    def ground(self) -> Array:
        """Where each shown patch lies, in the terms of `middle`."""
        offsets = np.argwhere(self.shown) + 0.5 - np.divide(self.shown.shape, 2)
        return np.asarray(self.middle + offsets[:, ::-1] * (self.cell, -self.cell))


def attitude(heading: float, pitch: float) -> Array:
    """`cam_from_world` with no roll, from degrees."""
    return np.asarray(cv2.Rodrigues(np.radians([-90.0 - pitch, 0, 0]))[0] @ turned(NADIR, heading))


def turned(rotation: Array, degrees: float) -> Array:
    """With so much added to its heading."""
    return np.asarray(rotation @ cv2.Rodrigues(np.radians([0.0, 0, degrees]))[0])


def from_above(middle: Array, metres: float, pixels: int) -> tuple[Camera, Array, Array]:
    """A camera and its pose, for a square of ground with north up."""
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [3 * pixels, pixels / 2, pixels / 2], pixels, pixels)
    return camera, NADIR, middle + np.array([0, 0, 3 * metres])


def look_down(image: Array, camera: Camera, rotation: Array, patches: int) -> Look | None:
    """About so many patches, or None if the photo shows next to no ground at this attitude."""
    samples = np.stack(np.meshgrid(np.linspace(0, camera.width, 33), np.linspace(0, camera.height, 33)), axis=-1)
    rays = camera.rays(samples) @ rotation
    least = max(math.sin(MIN_DEPRESSION), -rays[:, 2].min() / MAX_RANGE_RATIO)
    if (useful := -rays[:, 2] >= least).mean() < 0.1:
        return None
    ground = (rays[useful, :2] / -rays[useful, 2:]).astype(np.float32)
    cell = math.sqrt(cv2.contourArea(cv2.convexHull(ground)) / patches)
    (west, south), (east, north) = ground.min(axis=0), ground.max(axis=0)
    columns, rows = (max(1, round(span / cell)) for span in (east - west, north - south))
    # Two samples across each patch: the lens is smooth enough to interpolate between them.
    x = (west + east) / 2 + (np.arange(2 * columns) + 0.5 - columns) * cell / 2
    y = (south + north) / 2 - (np.arange(2 * rows) + 0.5 - rows) * cell / 2
    directions = np.stack(np.broadcast_arrays(x, y[:, None], -1.0), axis=-1)
    pixels = camera.pixels(directions @ rotation.T).reshape(2 * rows, 2 * columns, 2)
    inside = camera.sees(pixels) & (np.linalg.norm(directions, axis=-1) * least <= 1)
    if (shown := inside.reshape(rows, 2, columns, 2).all(axis=(1, 3))).sum() < patches / 4:
        return None
    shrink = min(1.0, 1.3 * PATCH * math.sqrt(shown.sum() / (useful.mean() * camera.width * camera.height)))
    small = cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    sources: Array = np.nan_to_num(pixels * shrink - 0.5).astype(np.float32)
    sources = cv2.resize(sources, (columns * PATCH, rows * PATCH), interpolation=cv2.INTER_LINEAR)
    above = cv2.remap(small, sources[..., 0], sources[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return Look(above, shown, cell, (float(x.mean()), float(y.mean())), rotation)
