"""How well a pose explains a mask."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.lod.outline import Field, edge_of, outline_of, shrunk
from urbanloc.vision.lod.refine import RAGGED_PX, Fit, Refiner

TOLERANCE_PX = 2.0
TOLERANCE_M = 0.5
MIN_FACING = 0.7


class Agreement(NamedTuple):
    areas: float
    """The correlation of mask and silhouette."""
    edges: float
    """The share of the two outlines that lies on the other and faces the same way, as a harmonic mean."""
    length_px: float
    """Of the outline that they share."""
    explained: Array
    """How many pixels of it each point of the mask's outline gives."""

    def lead_over(self, other: "Agreement") -> float:
        """In sigmas: a sign test on the stretches of the mask's outline that only one of the two explains."""
        gains = (self.explained - other.explained) / RAGGED_PX
        return float(gains.sum() / np.sqrt(abs(gains).sum() + 1e-9))


_NONE = Agreement(0.0, 0.0, 0.0, np.zeros(1))


def agreement(refiner: Refiner, fit: Fit, shrink: int) -> Agreement:
    outline = outline_of(refiner.renderer, fit.camera, fit.rotation, fit.center, shrink)
    if not len(outline.ids):
        return _NONE
    slack = TOLERANCE_M * fit.camera.focal / float(np.median(np.linalg.norm(outline.points, axis=1)))
    tolerance = float(np.hypot(TOLERANCE_PX, slack))
    mask = shrunk(refiner.distances.mask, outline.silhouette.shape[::-1])
    edge = edge_of(mask)
    if not len(edge.pixels):
        return _NONE
    found = _closeness(refiner.distances, outline.pixels, outline.normals, fit.swell, tolerance) @ outline.lengths
    model = Field(outline.silhouette)
    explained = _closeness(model, edge.pixels, edge.normals, -fit.swell / shrink, tolerance / shrink)
    explained *= edge.lengths * shrink
    length = found + explained.sum()
    share = length / (outline.lengths.sum() + edge.lengths.sum() * shrink)
    return Agreement(correlation(mask, outline.silhouette), float(share), float(length / 2), explained)


def _closeness(field: Field, pixels: Array, normals: Array, swell: float, tolerance: float) -> Array:
    distances, theirs = field.at(pixels)
    facing = (normals * theirs).sum(axis=1) > MIN_FACING
    return np.asarray(facing * np.exp(-0.5 * ((distances + swell) / tolerance) ** 2))


def correlation(a: Array, b: Array) -> float:
    in_a, in_b, in_both = (np.count_nonzero(each) / a.size for each in (a, b, a & b))
    return float((in_both - in_a * in_b) / (np.sqrt(in_a * (1 - in_a) * in_b * (1 - in_b)) + 1e-9))
