"""Posed cameras and the 3D points that they see."""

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
class Scene:
    """Observations are ordered by point."""

    image_ids: Array
    rotations: Array
    """`cam_from_world`: a point in the camera's frame is `rotation @ (point - center)`."""
    centers: Array
    projections: Array
    sizes: Array
    lenses: Array
    points: Array
    colors: Array
    seen_in: Array
    """Each observation's image, as an index into the arrays above."""
    seen_point: Array
    keypoints: Array
    """Each observation's index among its image's features."""
    pixels: Array

    @classmethod
    def without_points(cls, image_ids: Array, rotations: Array, centers: Array, cameras: Sequence[Camera]) -> Self:
        none = np.zeros(0, np.int32)
        return cls(
            image_ids=image_ids,
            rotations=rotations,
            centers=centers,
            projections=np.array([camera.projection for camera in cameras], np.int64),
            sizes=np.array([(camera.width, camera.height) for camera in cameras], np.int64).reshape(-1, 2),
            lenses=np.array([camera.lens for camera in cameras]).reshape(-1, 12),
            points=np.zeros((0, 3)),
            colors=np.zeros((0, 3), np.uint8),
            seen_in=none,
            seen_point=none,
            keypoints=none,
            pixels=np.zeros((0, 2), np.float32),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    @classmethod
    def joined(cls, scenes: Sequence[Self]) -> Self:
        """Side by side: nothing is merged."""
        parts, images, points = (
            [cls.without_points(np.zeros(0, np.int64), np.zeros((0, 3, 3)), np.zeros((0, 3)), [])],
            0,
            0,
        )
        for scene in scenes:
            parts.append(replace(scene, seen_in=scene.seen_in + images, seen_point=scene.seen_point + points))
            images, points = images + len(scene.image_ids), points + len(scene.points)
        return cls(
            **{field.name: np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)}
        )

    def camera(self, image: int) -> Camera:
        width, height = self.sizes[image].tolist()
        return Camera(int(self.projections[image]), width, height, tuple(self.lenses[image].tolist()))

    def with_observations(self, keep: Array, min_views: int = 2) -> Self:
        """Only these observations, and only the points that then have enough of them."""
        alive = np.bincount(self.seen_point[keep], minlength=len(self.points)) >= min_views
        keep = keep & alive[self.seen_point]
        kept = {name: getattr(self, name)[alive] for name in _OF_POINTS}
        kept |= {name: getattr(self, name)[keep] for name in _OF_OBSERVATIONS}
        kept["seen_point"] = (np.cumsum(alive, dtype=np.int32) - 1)[kept["seen_point"]]
        return replace(self, **kept)

    def with_images(self, keep: Array, min_views: int = 2) -> Self:
        scene = self.with_observations(keep[self.seen_in], min_views)
        seen_in = (np.cumsum(keep, dtype=np.int32) - 1)[scene.seen_in]
        return replace(scene, seen_in=seen_in, **{name: getattr(self, name)[keep] for name in _OF_IMAGES})
