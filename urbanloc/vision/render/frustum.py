"""Where on the map a view can see."""

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

SAMPLES = 64  # The lattice has this many cells along each side of the image.


class Frustum:
    """A lattice of rays over the image, which works for any lens."""

    def __init__(self, camera: Camera, rotation: Array, center: Array) -> None:
        self.camera, self.rotation, self.center = camera, rotation, center
        lattice = np.meshgrid(*(np.linspace(0, side, SAMPLES + 1) for side in (camera.width, camera.height)))
        self._rays = np.nan_to_num(camera.rays(np.stack(lattice, axis=-1)) @ rotation)
        self._spacing = max(camera.width, camera.height) / SAMPLES / camera.focal

    def bounds(self, pixels: Array, near: float, far: float) -> tuple[float, float, float, float]:
        """Return the west, south, east and north of what a mask's pixels (H, W) see between two distances in metres."""
        rows, columns = (np.arange(SAMPLES) * side // SAMPLES for side in pixels.shape)
        cells = np.logical_or.reduceat(np.logical_or.reduceat(pixels, columns, axis=1), rows, axis=0)
        corners = cv2.dilate(np.pad(cells, (0, 1)).view(np.uint8), np.ones((3, 3), np.uint8))
        ends = (self._rays[corners.ravel() > 0, None, :2] * [[near], [far]]).reshape(-1, 2) + self.center[:2]
        margin = far * self._spacing
        (west, south), (east, north) = ends.min(axis=0) - margin, ends.max(axis=0) + margin
        return float(west), float(south), float(east), float(north)
