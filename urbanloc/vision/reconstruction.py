"""A sparse reconstruction: posed cameras and the 3D points that they observe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera

_OF_IMAGES = ("image_ids", "rotations", "centers", "projections", "sizes", "lenses")
_OF_POINTS = ("points", "colors")
_OF_OBSERVATIONS = ("seen_in", "seen_point", "keypoints", "pixels")


@dataclass
class Reconstruction:
    """Observations are ordered by point. The names of the fields are the keys of stored blobs."""

    image_ids: Array
    rotations: Array  # (I, 3, 3), `cam_from_world`: a point in the camera's frame is `rotation @ (point - center)`.
    centers: Array  # (I, 3), in metres once georeferenced.
    projections: Array
    sizes: Array
    lenses: Array  # (I, 12), as `Camera.lens`.
    points: Array
    colors: Array
    seen_in: Array  # (N,), each observation's image, as an index into the arrays above.
    seen_point: Array  # (N,), each observation's point.
    keypoints: Array  # (N,), each observation's index among its image's features.
    pixels: Array

    @classmethod
    def without_points(cls, image_ids: Array, rotations: Array, centers: Array, cameras: Sequence[Camera]) -> Self:
        projections = np.array([camera.projection for camera in cameras], np.int64)
        sizes = np.array([(camera.width, camera.height) for camera in cameras], np.int64).reshape(-1, 2)
        lenses = np.array([camera.lens for camera in cameras]).reshape(-1, 12)
        points = np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
        observations = *np.zeros((3, 0), np.int32), np.zeros((0, 2), np.float32)
        return cls(image_ids, rotations, centers, projections, sizes, lenses, *points, *observations)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    @classmethod
    def joined(cls, models: Sequence[Self]) -> Self:
        """Concatenates reconstructions, and merges no image or point."""
        parts = [cls.without_points(np.zeros(0, np.int64), np.zeros((0, 3, 3)), np.zeros((0, 3)), [])]
        images = points = 0
        for model in models:
            parts.append(replace(model, seen_in=model.seen_in + images, seen_point=model.seen_point + points))
            images, points = images + len(model.image_ids), points + len(model.points)
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def camera(self, image: int) -> Camera:
        width, height = self.sizes[image].tolist()
        return Camera(int(self.projections[image]), width, height, tuple(self.lenses[image].tolist()))

    def with_observations(self, keep: Array, min_views: int = 2) -> Self:
        """Keeps the observations in a mask, and the points that then have at least `min_views` of them."""
        alive = np.bincount(self.seen_point[keep], minlength=len(self.points)) >= min_views
        keep = keep & alive[self.seen_point]
        kept = {name: getattr(self, name)[alive] for name in _OF_POINTS}
        kept |= {name: getattr(self, name)[keep] for name in _OF_OBSERVATIONS}
        kept["seen_point"] = (np.cumsum(alive, dtype=np.int32) - 1)[kept["seen_point"]]
        return replace(self, **kept)

    def with_images(self, keep: Array, min_views: int = 2) -> Self:
        model = self.with_observations(keep[self.seen_in], min_views)
        seen_in = (np.cumsum(keep, dtype=np.int32) - 1)[model.seen_in]
        return replace(model, seen_in=seen_in, **{name: getattr(self, name)[keep] for name in _OF_IMAGES})
