"""What is known of a photo before it is posed."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

if TYPE_CHECKING:
    from urbanloc.vision.features import Features


@dataclass
class View:
    image_id: int
    camera: Camera
    calibration: Literal["given", "exif", "guess"]
    device: str
    sequence: str
    position: Array
    """Its fix. The height is NaN where unknown."""
    accuracy_m: float
    rotation: Array | None = None
    """`cam_from_world` according to its sensors."""
    heading_accuracy_deg: float = np.inf
    tilt_accuracy_deg: float = np.inf
    is_posed: bool = False
    """Whether the position and rotation come from someone else's reconstruction."""


@dataclass
class Keypoints:
    """A photo's features in the pixels of its camera, without their descriptors."""

    camera: Camera
    pixels: Array
    noise_px: float
    """How many of the camera's pixels make one of the image in which they were found."""
    colors: Array
    edges: Array

    @classmethod
    def of(cls, features: "Features", camera: Camera) -> "Keypoints":
        size = np.array([camera.width, camera.height], float)
        noise = float(size[0] / features.size[0])
        return cls(camera, features.positions * size, noise, features.colors, features.edges * size)

    @cached_property
    def rays(self) -> Array:
        return self.camera.rays(self.pixels)

    @property
    def noise_rad(self) -> float:
        return self.noise_px / self.camera.focal
