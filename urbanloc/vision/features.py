"""Local features, and the near-vertical edges that tell which way is up."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.sift import sift as sift

DESCRIPTOR_LENGTH = 300
"""Unit descriptors are scaled to this and rounded to int8, so that their products are exact on every device."""
MAX_EDGES = 60


@dataclass
class Features:
    """Positions are fractions of the image's width and height. The most distinctive keypoints come first."""

    size: Array
    """The width and height at which they were found."""
    positions: Array
    descriptors: Array
    colors: Array
    edges: Array
    """The two ends of each."""


class Extractor(Protocol):
    def __call__(self, rgb: Array, limit: int) -> tuple[Array, Array]:
        """Pixels and unit descriptors."""


def extractor_named(kind: str, weights: str) -> Extractor:
    if kind == "sift":
        return sift
    from urbanloc.vision.models.learned import aliked

    return aliked(weights)


def extract(rgb: Array, extractor: Extractor, limit: int) -> Features:
    size = np.array(rgb.shape[1::-1])
    pixels, descriptors = extractor(rgb, limit)
    columns, rows = np.clip(pixels.astype(int), 0, size - 1).T
    return Features(
        size=size,
        positions=(pixels / size).astype(np.float32),
        descriptors=quantized(descriptors),
        colors=rgb[rows, columns],
        edges=(_upright_edges(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)) / size).astype(np.float32),
    )


def quantized(unit: Array) -> Array:
    return np.asarray(np.clip(np.rint(unit * DESCRIPTOR_LENGTH), -127, 127), np.int8)


def _upright_edges(gray: Array) -> Array:
    scale = min(1.0, (120_000 / gray.size) ** 0.5)
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE, scale).detect(gray)[0]
    ends = np.zeros((0, 2, 2)) if found is None else np.reshape(found, (-1, 2, 2)) + 0.5 / scale
    across, down = np.abs(ends[:, 1] - ends[:, 0]).T
    steep = np.flatnonzero((across < 0.6 * down) & (down * scale > 10))
    return np.asarray(ends[steep[np.argsort(-down[steep], kind="stable")[:MAX_EDGES]]])
