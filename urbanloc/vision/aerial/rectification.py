"""Rectifies a photo: warps it to a north-up view from straight above, for an assumed attitude over level ground."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR
from urbanloc.vision.models.backbone import PATCH


class RectificationOptions(NamedTuple):
    min_depression: float = math.radians(12)  # Rays that are nearer the horizon mostly meet walls.
    max_range_ratio: float = 2.5  # Ground so many times as far as the nearest is too blurred and too hidden to match.


OPTIONS = RectificationOptions()


@dataclass(frozen=True)
class RectifiedView:
    """Lengths on the ground are in units of the camera's height above it."""

    image: Array  # (H, W, 3), in whole patches of the backbone.
    mask: Array  # (rows, columns), the patches that the photo covers.
    patch_size: float
    middle: tuple[float, float]  # East and north of the point below the camera.
    rotation: Array  # (3, 3), the `cam_from_world` that was assumed.

    @property
    def patch_centers(self) -> Array:
        """(N, 2), where each patch of the mask lies, east and north of the point below the camera."""
        offsets = np.argwhere(self.mask) + 0.5 - np.divide(self.mask.shape, 2)
        return np.asarray(self.middle + offsets[:, ::-1] * (self.patch_size, -self.patch_size))


def attitude(heading: float, pitch: float) -> Array:
    """Returns `cam_from_world` for a heading and a pitch in degrees, with no roll."""
    return np.asarray(cv2.Rodrigues(np.radians([-90.0 - pitch, 0, 0]))[0] @ add_heading(NADIR, heading))


def add_heading(rotation: Array, degrees: float) -> Array:
    """Turns a `cam_from_world` clockwise about the vertical."""
    return np.asarray(rotation @ cv2.Rodrigues(np.radians([0.0, 0, degrees]))[0])


def rectify(image: Array, camera: Camera, rotation: Array, patches: int) -> RectifiedView | None:
    """Returns a view of about so many patches, or None if the photo shows next to no ground at this attitude."""
    samples = np.stack(np.meshgrid(np.linspace(0, camera.width, 33), np.linspace(0, camera.height, 33)), axis=-1)
    rays = camera.rays(samples) @ rotation
    min_sine = max(math.sin(OPTIONS.min_depression), -rays[:, 2].min() / OPTIONS.max_range_ratio)
    if (useful := -rays[:, 2] >= min_sine).mean() < 0.1:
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
    inside = camera.sees(pixels) & (np.linalg.norm(directions, axis=-1) * min_sine <= 1)
    if (mask := inside.reshape(rows, 2, columns, 2).all(axis=(1, 3))).sum() < patches / 4:
        return None
    shrink = min(1.0, 1.3 * PATCH * math.sqrt(mask.sum() / (useful.mean() * camera.width * camera.height)))
    small = cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    sources: Array = np.nan_to_num(pixels * shrink - 0.5).astype(np.float32)
    sources = cv2.resize(sources, (columns * PATCH, rows * PATCH), interpolation=cv2.INTER_LINEAR)
    above = cv2.remap(small, sources[..., 0], sources[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return RectifiedView(above, mask, cell, (float(x.mean()), float(y.mean())), rotation)
