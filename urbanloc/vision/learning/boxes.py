"""Overlaps of boxes, and average precision. A box is left, top, right and bottom."""

from collections.abc import Sequence

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion.class_priors import get_class_priors
from urbanloc.vision.fusion.options import RAYS
from urbanloc.vision.learning.options import CHECK


def area(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def intersection(first: Array, second: Array) -> Array:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(sides.clip(0).prod(axis=2))


def iou(first: Array, second: Array) -> Array:
    shared = intersection(first, second)
    return np.asarray(shared / (area(first)[:, None] + area(second) - shared).clip(1e-12))


def grown(boxes: Array, margin: Array) -> Array:
    """Add a margin (x, y) on every side, so that thin boxes which nearly coincide overlap."""
    return np.asarray(boxes + np.concatenate([-margin, margin]))


def without_post(box: Array, name: str, image_size: Array) -> Array:
    """Return the head of a lamp that was boxed with its post, as fusion takes it. Any other box stays as it is."""
    width, height = (box[2:] - box[:2]) * image_size
    if height <= RAYS.post_aspect * width or not get_class_priors(np.array([name]))["headed"][0]:
        return box
    return np.append(box[:3], box[1] + RAYS.head_aspect * width / image_size[1])


def average_precision(found: Sequence[tuple[Array, Array]], truth: Sequence[Array]) -> float:
    """PASCAL VOC's AP, from each photo's scores and boxes, and its true boxes."""
    ranked = []
    for (scores, boxes), true_boxes in zip(found, truth, strict=True):
        overlaps = iou(boxes, true_boxes)
        for index in np.argsort(-scores, kind="stable"):
            if is_hit := overlaps[index].max(initial=0) >= CHECK.min_iou:
                overlaps[:, overlaps[index].argmax()] = 0
            ranked.append((-scores[index], is_hit))
    hits = np.array([is_hit for _, is_hit in sorted(ranked)], bool)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / max(1, sum(map(len, truth))))
