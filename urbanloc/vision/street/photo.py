"""What is taken from a query: its patches, its keypoints, and their matches among 3D points."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.features import DESCRIPTOR_LENGTH, Extractor, quantized
from urbanloc.vision.matching import nearest_neighbours
from urbanloc.vision.pose import Lens
from urbanloc.vision.street.landmarks import Points
from urbanloc.vision.street.light import evened
from urbanloc.vision.street.patches import Layout, describe

if TYPE_CHECKING:
    from urbanloc.vision.models.backbone import Backbone

SPARE = 1.5
"""How many more keypoints are found than are used, so that there are some to choose from."""
SAME_POINT_M = 0.5
MIN_COSINE = 0.6
KEYPOINT_RAD, KEYPOINT_PX = 1.5e-3, 0.6  # One sigma of a keypoint is the larger of these.


class Matches(NamedTuple):
    keypoints: Array
    points: Array


class Neighbours(NamedTuple):
    """For some keypoints, the few points that each is most like, the likest first."""

    keypoints: Array
    points: Array
    distances: Array
    is_rival: Array
    """Whether it lies apart from the first. A corner that was triangulated twice is no rival of itself."""

    def distinct(self, ratio: float) -> Matches:
        """Those that pass the ratio test, with at most one keypoint for each point."""
        rival = np.where(self.is_rival, self.distances, self.distances[:, -1:]).min(axis=1)
        passed = np.flatnonzero((self.distances[:, 0] < ratio * rival) & self.plausible[:, 0])
        passed = passed[np.argsort(self.distances[passed, 0], kind="stable")]
        passed = passed[np.unique(self.points[passed, 0], return_index=True)[1]]
        return Matches(self.keypoints[passed], self.points[passed, 0])

    @property
    def plausible(self) -> Array:
        return np.asarray(self.distances**2 < 2 - 2 * MIN_COSINE)


@dataclass(frozen=True)
class Photo:
    lens: Lens
    layout: Layout
    patches: Array
    pixels: Array
    descriptors: Array
    budget: int
    """How many of the keypoints are to be used."""

    @classmethod
    def of(
        cls, rgb: Array, camera: Camera, source: str, backbone: "Backbone", extractor: Extractor, budget: int
    ) -> Self:
        layout = Layout.of(camera)
        with ThreadPoolExecutor(1) as beside:
            keypoints = beside.submit(extractor, evened(rgb), round(SPARE * budget))
            patches = describe(backbone, layout, layout.cut(rgb))
        pixels, descriptors = keypoints.result()
        lens = Lens.of(camera, source, count=3 if source == "guess" else 2)
        return cls(lens, layout, patches, pixels.astype(float), quantized(descriptors), budget)

    @property
    def positions(self) -> Array:
        """The keypoints, as fractions of the width and height."""
        return np.asarray(self.pixels / (self.lens.stated.width, self.lens.stated.height))

    @property
    def noise_px(self) -> float:
        return max(KEYPOINT_RAD * self.lens.stated.focal, KEYPOINT_PX)

    def neighbours(self, keypoints: Array, points: Points) -> Neighbours:
        found, products = nearest_neighbours(self.descriptors[keypoints], points.descriptors)
        distances = np.sqrt((2 - 2 * products / DESCRIPTOR_LENGTH**2).clip(1e-3))
        apart = np.linalg.norm(points.xyz[found] - points.xyz[found[:, :1]], axis=2)
        return Neighbours(keypoints, found, distances, apart > SAME_POINT_M)
