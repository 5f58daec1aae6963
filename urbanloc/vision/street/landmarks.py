"""A tile's 3D points, as queries are matched to them, and the reference photos that saw them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from urbanloc.vision.arrays import Array
from urbanloc.vision.features import quantized
from urbanloc.vision.reconstruction import Reconstruction

KEYPOINT_RAD = 1e-3
"""One sigma of the direction to a keypoint in a reference photo."""
MAX_SIGMA_M = 100.0


@dataclass
class Points:
    xyz: Array
    doubts: Array
    """A square root of each point's covariance."""
    descriptors: Array
    buildings: Array
    """The id of the building that each lies on, or 0."""

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, indices: Array) -> Self:
        return type(self)(*(getattr(self, field.name).take(indices, axis=0) for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(eq=False)
class Landmarks:
    points: Points
    """Ordered by building."""
    centers: Array
    sigmas: Array
    """How far each reference may lie from its true place, with all that it sees."""
    seen_in: Array
    seen_point: Array

    @classmethod
    def of(cls, scene: Reconstruction, points: Points, sigmas: Array) -> Self:
        order = np.argsort(points.buildings, kind="stable")
        return cls(
            points[order], scene.centers, sigmas, scene.seen_in, np.argsort(order).astype(np.int32)[scene.seen_point]
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        points = Points(*(arrays[field.name] for field in fields(Points)))
        return cls(points, *(arrays[field.name] for field in fields(cls)[1:]))

    def to_arrays(self) -> dict[str, Array]:
        return vars(self.points) | {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def bytes(self) -> int:
        """With the two indexes of observations."""
        return sum(array.nbytes for array in self.to_arrays().values()) + 3 * self.seen_in.nbytes

    def on(self, building: int) -> Array:
        """The points of a building."""
        return np.arange(*np.searchsorted(self.points.buildings, [building, building + 1]))

    def best_seen(self, count: int) -> Array:
        """So many points of each building and of the background: those that the most references see."""
        views = np.bincount(self.seen_point, minlength=len(self.points))
        buildings = self.points.buildings
        return np.lexsort((-views, buildings))[np.arange(len(views)) - np.searchsorted(buildings, buildings) < count]

    def seen_from(self, references: Array) -> Array:
        """The points that any of these see."""
        is_seen = np.zeros(len(self.points), bool)
        is_seen[self._by_reference[references].indices] = True
        return np.flatnonzero(is_seen)

    def nearest_views(self, references: Array, center: Array) -> Array:
        """For each point, how far from `center` the nearest of these references is that sees it, if any does."""
        gaps, seen = np.full(len(self.points), np.inf), self._by_reference[references]
        distances = np.linalg.norm(self.centers[references] - center, axis=1)
        np.minimum.at(gaps, seen.indices, np.repeat(distances, np.diff(seen.indptr)))
        return gaps

    def votes(self, points: Array) -> Array:
        """How many of these points each reference sees."""
        return np.bincount(self._by_point[points].indices, minlength=len(self.centers))

    @cached_property
    def _by_reference(self) -> sparse.csr_array:
        marks = np.ones(len(self.seen_in), bool)
        return sparse.csr_array((marks, (self.seen_in, self.seen_point)), (len(self.centers), len(self.points)))

    @cached_property
    def _by_point(self) -> sparse.csr_array:
        return self._by_reference.T.tocsr()


def mean_descriptors(scene: Reconstruction, descriptors_of: Callable[[int, Array], Array]) -> Array:
    """For each point. `descriptors_of` is given a photo's number and its observations."""
    sums = np.zeros((len(scene.points), 128), np.float32)
    for image, seen in enumerate(observations_by_image(scene)):
        if len(seen):
            sums[scene.seen_point[seen]] += descriptors_of(image, seen)
    return quantized(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1))


def observations_by_image(scene: Reconstruction) -> list[Array]:
    counts = np.bincount(scene.seen_in, minlength=len(scene.centers))
    return np.split(np.argsort(scene.seen_in, kind="stable"), np.cumsum(counts)[:-1])


def doubts_of(scene: Reconstruction) -> Array:
    """Seen from along a street, a point's depth is many times less sure than its direction."""
    offsets = scene.points[scene.seen_point] - scene.centers[scene.seen_in]
    squares = (offsets**2).sum(axis=1)[:, None, None].clip(0.01)
    across = np.eye(3) - offsets[:, :, None] * offsets[:, None] / squares
    starts = np.searchsorted(scene.seen_point, np.arange(len(scene.points)))
    values, axes = np.linalg.eigh(np.add.reduceat(across / (squares * KEYPOINT_RAD**2), starts))
    return np.asarray(axes / np.sqrt(values.clip(MAX_SIGMA_M**-2))[:, None], np.float16)
