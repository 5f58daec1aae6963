"""A tile's 3D points, as queries are matched to them, and the reference photos that saw them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.camera import Camera
from urbanloc.vision.features import quantized
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.street import quantization
from urbanloc.vision.street.vectors import unit

DESCRIPTOR_COLUMNS, XFEAT_COLUMNS = 128, 64
MAX_SIGMA_M = 100.0
"""This bounds the depth's sigma of a point whose rays are parallel."""


@dataclass
class Points:
    xyz: Array
    covariance_roots: Array
    """(N, 3, 3), a square root of each point's covariance."""
    descriptors: Array
    """(N, 128) in int8. XFeat's fill the first 64 columns."""
    buildings: Array
    """The id of the building that each lies on, or 0."""
    is_xfeat: Array
    """The others are SfM's own points."""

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
    rotations: Array | None = None
    cameras: Array | None = None
    """(I, 15): each reference's projection, width, height and lens. Maps of version 0.1 have neither of these."""

    @classmethod
    def of(cls, scene: Reconstruction, points: Points, sigmas: Array) -> Self:
        order = np.argsort(points.buildings, kind="stable")
        seen_point = np.argsort(order).astype(np.int32)[scene.seen_point]
        cameras = np.column_stack([scene.projections, scene.sizes, scene.lenses])
        return cls(points[order], scene.centers, sigmas, scene.seen_in, seen_point, scene.rotations, cameras)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        if "doubts" in arrays:  # Version 0.1 stored this name, and only SfM's points.
            arrays |= {"covariance_roots": arrays.pop("doubts"), "is_xfeat": np.zeros(len(arrays["xyz"]), bool)}
        else:
            is_xfeat, descriptors = arrays["is_xfeat"], np.zeros((len(arrays["offsets"]), DESCRIPTOR_COLUMNS), np.int8)
            descriptors[~is_xfeat] = quantized(unit(quantization.decode("sfm", arrays)))
            descriptors[is_xfeat, :XFEAT_COLUMNS] = quantized(unit(quantization.decode("xfeat", arrays)))
            seen_point = np.repeat(np.arange(len(is_xfeat), dtype=np.int32), arrays["track_lengths"])
            xyz = arrays["centers"][0] + arrays["offsets"]
            arrays |= {"xyz": xyz, "descriptors": descriptors, "seen_point": seen_point}
        points = Points(*(arrays[field.name] for field in fields(Points)))
        return cls(points, **{field.name: arrays[field.name] for field in fields(cls)[1:] if field.name in arrays})

    def to_arrays(self) -> dict[str, Array]:
        """Descriptors take 4 bits a channel, and points are offsets from the first reference, in float32."""
        arrays = vars(self.points) | {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        descriptors, is_xfeat = arrays.pop("descriptors"), self.points.is_xfeat
        arrays["offsets"] = (arrays.pop("xyz") - self.centers[0]).astype(np.float32)
        arrays["seen_in"] = self.seen_in[np.argsort(arrays.pop("seen_point"), kind="stable")]
        arrays["track_lengths"] = self.track_lengths.astype(np.int32)
        arrays |= quantization.encode("sfm", descriptors[~is_xfeat])
        return arrays | quantization.encode("xfeat", descriptors[is_xfeat, :XFEAT_COLUMNS])

    @property
    def bytes(self) -> int:
        """With the two indexes of observations."""
        return int(sum(array.nbytes for array in vars(self.points).values()) + 5 * self.seen_in.nbytes)

    def on(self, building: int) -> Array:
        """The points of a building."""
        return np.arange(*np.searchsorted(self.points.buildings, [building, building + 1]))

    @cached_property
    def track_lengths(self) -> Array:
        return np.bincount(self.seen_point, minlength=len(self.points))

    def best_seen(self, count: int) -> Array:
        """So many points of each kind on each building and the background: those that the most references see."""
        groups = 2 * self.points.buildings + self.points.is_xfeat
        order = np.lexsort((-self.track_lengths, groups))
        return np.asarray(order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < count])

    def covisible(self, points: Array, count: int) -> Array:
        """Up to `count` references that see the most of these points, in that order."""
        votes = self.votes(points)
        return np.argsort(-votes, kind="stable")[: min(count, np.count_nonzero(votes))]

    def camera(self, reference: int) -> Camera:
        assert self.cameras is not None
        projection, width, height, *lens = self.cameras[reference].tolist()
        return Camera(int(projection), int(width), int(height), tuple(lens))

    def project(self, reference: int, points: Array) -> tuple[Camera, Array]:
        """Returns a reference's camera, and the (N, 2) pixels of these points in it."""
        assert self.rotations is not None
        camera = self.camera(reference)
        return camera, camera.pixels((self.points.xyz[points] - self.centers[reference]) @ self.rotations[reference].T)

    def seen_from(self, references: Array) -> Array:
        """The points that any of these see."""
        is_seen = np.zeros(len(self.points), bool)
        is_seen[_columns(self._by_reference, references)] = True
        return np.flatnonzero(is_seen)

    def nearest_views(self, references: Array, center: Array) -> Array:
        """For each point, how far from `center` the nearest of these references is that sees it, if any does."""
        gaps, distances = np.full(len(self.points), np.inf), np.linalg.norm(self.centers[references] - center, axis=1)
        for farthest in np.argsort(-distances):
            gaps[_columns(self._by_reference, references[[farthest]])] = distances[farthest]
        return gaps

    def votes(self, points: Array) -> Array:
        """How many of these points each reference sees."""
        return np.bincount(_columns(self._by_point, points), minlength=len(self.centers))

    @cached_property
    def _by_reference(self) -> sparse.csr_array:
        marks = np.ones(len(self.seen_in), bool)
        return sparse.csr_array((marks, (self.seen_in, self.seen_point)), (len(self.centers), len(self.points)))

    @cached_property
    def _by_point(self) -> sparse.csr_array:
        return self._by_reference.T.tocsr()


def _columns(matrix: sparse.csr_array, rows: Array) -> Array:
    """The same as `matrix[rows].indices`, whose overhead would be a tenth of a query's time."""
    return _spans(matrix.indices, matrix.indptr[rows], matrix.indptr[rows + 1])


@compiled
def _spans(values: Array, starts: Array, ends: Array) -> Array:
    joined, count = np.empty((ends - starts).sum(), values.dtype), 0
    for span in range(len(starts)):
        for index in range(starts[span], ends[span]):
            joined[count] = values[index]
            count += 1
    return joined


def mean_descriptors(scene: Reconstruction, descriptors: Sequence[Array]) -> Array:
    """Returns each point's mean descriptor, in int8. `descriptors` has those of each photo's keypoints."""
    sums = np.zeros((len(scene.points), DESCRIPTOR_COLUMNS), np.float32)
    for image, seen in enumerate(observations_by_image(scene)):
        sums[scene.seen_point[seen], : descriptors[image].shape[1]] += descriptors[image][scene.keypoints[seen]]
    return quantized(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1))


def observations_by_image(scene: Reconstruction) -> list[Array]:
    counts = np.bincount(scene.seen_in, minlength=len(scene.centers))
    return np.split(np.argsort(scene.seen_in, kind="stable"), np.cumsum(counts)[:-1])


def covariance_roots(scene: Reconstruction, noise_rad: Array) -> Array:
    """Returns a square root of each point's covariance, from one sigma of the keypoints of each photo.

    Seen from along a street, a point's depth is many times less sure than its direction.
    """
    offsets = scene.points[scene.seen_point] - scene.centers[scene.seen_in]
    squares = (offsets**2).sum(axis=1)[:, None, None].clip(0.01)
    across = np.eye(3) - offsets[:, :, None] * offsets[:, None] / squares
    starts = np.searchsorted(scene.seen_point, np.arange(len(scene.points)))
    values, axes = np.linalg.eigh(
        np.add.reduceat(across / (squares * noise_rad[scene.seen_in, None, None] ** 2), starts)
    )
    return np.asarray(axes / np.sqrt(values.clip(MAX_SIGMA_M**-2))[:, None], np.float16)
