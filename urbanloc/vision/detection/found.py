"""What a model finds in an image."""

from dataclasses import dataclass

import cv2
import numpy as np

from urbanloc.vision.arrays import Array

MIN_MASK_PX = 25


@dataclass(frozen=True)
class Found:
    """Coordinates are fractions of the image's width and height."""

    label: str
    score: float | None
    box: Array
    """Left, top, right, bottom. Right exceeds 1 across a panorama's seam."""
    outline: Array | None = None


def in_mask(mask: Array, label: str, score: float | None) -> list[Found]:
    """One for each connected part, since a semantic model gives all of a class as one mask."""
    size, found = np.array(mask.shape[::-1]), []
    for contour in cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        if mask[top : top + height, left : left + width].sum() >= MIN_MASK_PX:
            box = np.array([left, top, left + width, top + height]) / np.tile(size, 2)
            outline = (contour.reshape(-1, 2) + 0.5) / size if len(contour) >= 3 else None
            found.append(Found(label, score, box, outline))
    return found


def distinct(found: list[Found]) -> list[Found]:
    """The best of those that show one thing: alike in extent, or with one label and one mostly inside the other."""
    ranked = sorted((f for f in found if (f.box[2:] > f.box[:2]).all()), key=lambda f: -(f.score or 0))
    if not ranked:
        return []
    boxes, labels = np.array([f.box for f in ranked]), np.array([f.label for f in ranked])
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    shared = np.max([_shared_area(boxes, boxes + np.array([turn, 0, turn, 0])) for turn in (-1, 0, 1)], axis=0)
    same = shared > 0.7 * (np.add.outer(areas, areas) - shared)
    same |= (labels[:, None] == labels) & (shared > 0.6 * np.minimum.outer(areas, areas))
    kept: list[int] = []
    for index in range(len(ranked)):
        if not same[index, kept].any():
            kept.append(index)
    return [ranked[index] for index in kept]


def _shared_area(first: Array, second: Array) -> Array:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(sides.clip(0).prod(axis=2))
