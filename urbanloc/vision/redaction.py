"""Finds faces and number plates in a photo, and blurs them.

A detector misses small things, so each is covered twice: by its own box, and by that of its person or vehicle, which
is blurred just enough that a face or a plate of the matching size cannot be read.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.models.hosting import hosted
from urbanloc.vision.models.weights import OWL_VIT, loading

if TYPE_CHECKING:
    from urbanloc.vision.detection.models import Detector

CARRIERS = ("person", "cyclist", "car", "van", "truck", "bus", "motorcycle")
DETAILS = ("human face", "license plate")


@dataclass(frozen=True)
class RedactionOptions:
    tile_px: int = 1250
    """The detector sees 768 px. In a tile of this size, a car with a readable plate still spans two of its patches."""
    overlap: float = 0.15
    """The share of a tile that its neighbour also sees."""
    min_carrier_score: float = 0.04
    """Less than half of the detector's usual threshold, since a miss costs more than a blurred bush."""
    min_detail_score: float = 0.02
    """For a face or a plate on a person or a vehicle."""
    min_lone_score: float = 0.12
    """For a face or a plate by itself, which may be a sign, and for a box that covers most of a tile."""
    carrier_cells: int = 14
    """A person or a vehicle keeps this many cells of its height. A plate is then one cell high, and a face two."""
    detail_cells: int = 3
    """A face or a plate keeps this many cells along its longer side."""
    carrier_margin: float = 0.04
    detail_margin: float = 0.25
    """The shares of their sizes that are added on each side of the boxes, which are a little off."""


_OPTIONS = RedactionOptions()


def largest_side_px(width: int, height: int) -> int:
    """No larger a copy of a photo is searched, and so none is shown. A panorama may be twice as wide."""
    tiles = 4 if width >= 2 * height else 2
    return min(max(width, height), round(_OPTIONS.tile_px * (tiles - (tiles - 1) * _OPTIONS.overlap)))


def find_private_areas(rgb: Array, options: RedactionOptions = _OPTIONS) -> Array:
    """Return (n, 5): left, top, right and bottom as fractions of the image, and the blur's cell over its height."""
    size = np.array(rgb.shape[1::-1])
    tiles = _tiles(size, options)
    results = _detector().detect(
        [rgb[top:bottom, left:right] for left, top, right, bottom in tiles], options.min_detail_score
    )
    carriers, details = list[list[float]](), list[list[float]]()
    for tile, found in zip(tiles, results, strict=True):
        for each in found:
            box, score = each.box * np.tile(tile[2:] - tile[:2], 2) + np.tile(tile[:2], 2), each.score or 0
            is_huge = np.prod(each.box[2:] - each.box[:2]) > 0.5
            if score >= options.min_lone_score or not is_huge:
                (details if each.label in DETAILS else carriers).append([*box, score])
    carrier, detail = np.reshape(carriers, (-1, 5)), np.reshape(details, (-1, 5))
    centres = (detail[:, None, :2] + detail[:, None, 2:4]) / 2
    is_carried = ((carrier[:, :2] <= centres) & (centres <= carrier[:, 2:4])).all(axis=2)
    is_sure = carrier[:, 4] >= options.min_carrier_score
    # A plate is far smaller than its car, so a larger box is something else.
    is_carried &= is_sure & (2 * _extents(detail).prod(axis=1)[:, None] < _extents(carrier).prod(axis=1))
    carrier, detail = carrier[is_sure], detail[is_carried.any(axis=1) | (detail[:, 4] >= options.min_lone_score)]
    areas = np.vstack(
        [
            _widened(carrier, options.carrier_margin, _extents(carrier)[:, 1] / options.carrier_cells),
            _widened(detail, options.detail_margin, _extents(detail).max(axis=1) / options.detail_cells),
        ]
    )
    return np.asarray((areas / [*size, *size, size[1]]).clip(0, 1))


def blur(rgb: Array, areas: Array) -> Array:
    """Average each of `find_private_areas` over its cells, which unlike a Gaussian blur cannot be inverted."""
    blurred, (height, width) = rgb.copy(), rgb.shape[:2]
    for *box, cell in sorted(areas.tolist(), key=lambda area: area[4]):
        corners = np.multiply(box, [width, height] * 2)
        (left, top), (right, bottom) = np.floor(corners[:2]).astype(int), np.ceil(corners[2:]).astype(int)
        if (part := blurred[top:bottom, left:right]).size and cell * height > 1:
            cells = np.maximum(np.divide(part.shape[1::-1], cell * height), 1).astype(int)
            part[:] = cv2.resize(cv2.resize(part, cells, interpolation=cv2.INTER_AREA), part.shape[1::-1])
    return blurred


@hosted
def _detector() -> "Detector":
    from urbanloc.vision.detection.models import load

    with loading("the model that finds faces and plates", "Run `urbanloc fetch`, or set URBANLOC_MODELS."):
        return load(OWL_VIT, CARRIERS + DETAILS, (CARRIERS + DETAILS).__contains__)


def _tiles(size: Array, options: RedactionOptions) -> Array:
    """Return (n, 4) pixel boxes that cover the image. The detector stretches each to a square, so none is over 2:1."""
    side = min(options.tile_px, 2 * size.min())
    counts = (math.ceil((length / side - options.overlap) / (1 - options.overlap) - 0.01) for length in size)
    lefts, tops = (
        np.linspace(0, max(length - side, 0), max(count, 1)) for length, count in zip(size, counts, strict=True)
    )
    corners = np.array([(left, top) for top in tops for left in lefts]).round()
    tiles = np.column_stack([corners, np.minimum(corners + side, size)])
    # Someone near the camera is larger than a tile.
    return np.vstack([tiles, [0, 0, *size]] if len(tops) > 1 else [tiles]).astype(int)


def _extents(boxes: Array) -> Array:
    return np.asarray(boxes[:, 2:4] - boxes[:, :2])


def _widened(boxes: Array, margin: float, cells: Array) -> Array:
    return np.column_stack([boxes[:, :2] - margin * _extents(boxes), boxes[:, 2:4] + margin * _extents(boxes), cells])
