"""The view graph: what is known of each photo before it is posed, and the verified pairs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

if TYPE_CHECKING:
    from urbanloc.vision.features import Features


class RigSlot(NamedTuple):
    """A record of `rigs.RIG_SLOT`, which explains the fields."""

    frame: int = 0
    camera: int = 0
    rotation: Array | float = 0.0
    center: Array | float = 0.0
    gives_scale: bool = False


@dataclass
class View:
    image_id: int
    camera: Camera
    calibration: Literal["given", "exif", "guess"]
    device: str
    sequence: str
    position: Array  # Its fix. The height is NaN where unknown.
    accuracy_m: float
    rotation: Array | None = None  # `cam_from_world` according to its sensors.
    heading_accuracy_deg: float = np.inf
    tilt_accuracy_deg: float = np.inf
    is_posed: bool = False  # Whether the position and rotation come from someone else's reconstruction.
    is_airborne: bool = False  # Whether its device is known to be a drone.
    time_s: float = np.nan  # When it was taken.
    lever_arm: tuple[float, float, float] = (0, 0, 0)  # To its GPS antenna, in metres in the camera's frame.
    track_time_s: float = np.nan  # When it was taken, if its fix was looked up in a track by that time.
    rig_camera: str = ""  # Which camera took it, if that may be one of a rig.
    rig_frame: str = ""  # The photos that such cameras took at once have the same.
    is_rig_reference: bool = False  # Whether its camera is the one to which a shared fix and the lever arm refer.
    cam_from_rig: tuple[Array, Array] | None = None  # The given rotation, and the camera's centre in the rig's axes.
    rig_slot: RigSlot = field(default_factory=RigSlot)  # Set once its camera's mount is known.


@dataclass
class Keypoints:
    """A photo's features in the pixels of its camera, without their descriptors."""

    camera: Camera
    pixels: Array
    noise_px: float  # How many of the camera's pixels make one of the image in which they were found.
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


@dataclass
class Pair:
    first: int
    second: int
    rotation: Array  # `second_from_first`.
    direction: Array  # From the first camera to the second, in the second's frame. Zero if it did not move.
    matches: Array  # (M, 2), the indices of the inliers among the keypoints of each.


@dataclass
class ViewGraph:
    views: list[View]
    keypoints: list[Keypoints]
    pairs: list[Pair]

    @classmethod
    def subset(cls, indices: Array, views: list[View], keypoints: list[Keypoints], pairs: list[Pair]) -> "ViewGraph":
        """Makes the graph of some views of a larger set, whose `indices` in it are given, with the pairs among them."""
        number = {index: place for place, index in enumerate(indices.tolist())}
        inside = (pair for pair in pairs if pair.first in number and pair.second in number)
        return cls(views, keypoints, [replace(p, first=number[p.first], second=number[p.second]) for p in inside])

    def subgraph(self, keep: Array) -> "ViewGraph":
        indices = np.flatnonzero(keep)
        return self.subset(indices, [self.views[i] for i in indices], [self.keypoints[i] for i in indices], self.pairs)
