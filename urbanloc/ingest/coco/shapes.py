"""An annotation's box and outline, as fractions of its photo."""

from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.coco.document import Annotation, Image
from urbanloc.ingest.coco.masks import Mask, traced
from urbanloc.ingest.coco.photo_names import Photo
from urbanloc.vision.arrays import Array


def size_of(image: Image, photo: Photo) -> Array:
    return np.array([image.width or photo.width, image.height or photo.height])


def shape_of(annotation: Annotation, size: Array, photo: Photo) -> dict[str, Any]:
    """The box and outline as fractions of the upright photo, whether it was labelled resized or as stored."""
    parts = [part for part in _outlines(annotation.segmentation, size) if np.ptp(part, axis=0).all()]
    wraps = photo.is_whole_panorama
    if parts:
        parts = _joined_at_seam(parts, size[0]) if wraps else parts
        corners = np.vstack(parts)
    elif annotation.bbox:
        if len(annotation.bbox) != 4:
            raise InputError("its bbox is not four numbers: left, top, width and height")
        left, top, width, height = annotation.bbox
        corners = np.array([[left, top], [left + width, top + height]])
        if min(width, height) <= 0:
            raise InputError("its bbox has no area; a bbox is left, top, width and height")
        if corners.max() <= 1.5:
            raise InputError("its bbox is in fractions of the image, not in pixels")
        if angle := np.radians(annotation.rotation_deg):
            cos, sin = abs(np.cos(angle)), abs(np.sin(angle))
            extent = np.array([cos * width + sin * height, sin * width + cos * height])
            corners = corners.mean(axis=0) + np.array([-extent, extent]) / 2
    else:
        raise InputError("it has neither a bbox nor a segmentation")

    def has_shape(width: int, height: int) -> bool:
        return bool(abs(size[0] / size[1] * height / width - 1) < 0.02)

    orientation = 1 if has_shape(photo.width, photo.height) else photo.orientation
    if orientation >= 5 and not has_shape(photo.height, photo.width):
        orientation = 1
    if orientation < 5 and not has_shape(photo.width, photo.height):
        raise InputError(f"{photo.path} is {photo.width} x {photo.height}, another shape than {size[0]} x {size[1]}")
    corners = pixels.upright(corners / size, orientation)
    box = np.concatenate([corners.min(axis=0), corners.max(axis=0)]).clip(0, (1, 1, 1 + wraps, 1))
    if (box[2:].clip(0, 1) <= box[:2]).any():
        raise InputError("it lies outside its image")
    outline = None
    if parts:
        largest = max(parts, key=images.ring_area)
        outline = pixels.upright(largest / size, orientation).clip(0, (1 + wraps, 1)).ravel().round(6).tolist()
    return {"box": box.round(6).tolist(), "outline": outline}


def _joined_at_seam(parts: list[Array], width: int) -> list[Array]:
    """An object cut in two by a panorama's seam, with its left parts moved beyond the right edge."""
    joined = [part + np.array([width * (part[:, 0].max() < width / 2), 0]) for part in parts]
    return min(parts, joined, key=lambda whole: float(np.ptp(np.vstack(whole)[:, 0])) + (whole is joined))


def _outlines(segmentation: Mask | list[list[float]] | list[float] | None, size: Array) -> list[Array]:
    if isinstance(segmentation, Mask):
        return [outline * size / segmentation.size[::-1] for outline in traced(segmentation)]
    rings: list[Any] = segmentation or []
    if rings and not isinstance(rings[0], list):
        rings = [rings]
    if any(len(ring) % 2 for ring in rings):
        raise InputError("its polygon has an odd number of coordinates")
    return [np.reshape(ring, (-1, 2)) for ring in rings if len(ring) >= 6]
