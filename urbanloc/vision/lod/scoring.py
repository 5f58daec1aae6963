"""Scores a pose by how well the model's silhouette explains a mask."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.lod.options import REFINEMENT, SCORING
from urbanloc.vision.lod.outline import DistanceField, extract_edge, render_outline, resize_mask
from urbanloc.vision.lod.refine import Alignment, Refiner


class PoseScore(NamedTuple):
    areas: float  # The correlation of mask and silhouette.
    edges: float  # The fraction of the two outlines that lies on the other and faces the same way.
    length_px: float  # The length of the outline that they share.
    explained: Array  # The pixels of that length which each point of the mask's outline gives.

    def lead_over(self, other: "PoseScore") -> float:
        """Return the z score of a sign test on the stretches of the mask's outline that only one pose explains."""
        gains = (self.explained - other.explained) / REFINEMENT.correlation_px
        return float(gains.sum() / np.sqrt(abs(gains).sum() + 1e-9))


_NONE = PoseScore(0.0, 0.0, 0.0, np.zeros(1))


def score_pose(refiner: Refiner, fit: Alignment, downscale: int) -> PoseScore:
    """Compare the outlines by a symmetric, oriented chamfer score, in a render `downscale` times smaller."""
    outline = render_outline(refiner.renderer, fit.camera, fit.rotation, fit.center, downscale)
    if not len(outline.ids):
        return _NONE
    slack = SCORING.tolerance_m * fit.camera.focal / float(np.median(np.linalg.norm(outline.points, axis=1)))
    tolerance = float(np.hypot(SCORING.tolerance_px, slack))
    mask = resize_mask(refiner.distances.mask, outline.silhouette.shape[::-1])
    edge = extract_edge(mask)
    if not len(edge.pixels):
        return _NONE
    found = _closeness(refiner.distances, outline.pixels, outline.normals, fit.dilation, tolerance) @ outline.lengths
    model = DistanceField(outline.silhouette)
    explained = _closeness(model, edge.pixels, edge.normals, -fit.dilation / downscale, tolerance / downscale)
    explained *= edge.lengths * downscale
    length = found + explained.sum()
    share = length / (outline.lengths.sum() + edge.lengths.sum() * downscale)
    return PoseScore(correlation(mask, outline.silhouette), float(share), float(length / 2), explained)


def _closeness(field: DistanceField, pixels: Array, normals: Array, dilation: float, tolerance: float) -> Array:
    distances, theirs = field.at(pixels)
    facing = (normals * theirs).sum(axis=1) > SCORING.min_cosine
    return np.asarray(facing * np.exp(-0.5 * ((distances + dilation) / tolerance) ** 2))


def correlation(a: Array, b: Array) -> float:
    """Return Pearson's coefficient of two boolean masks of one shape."""
    in_a, in_b, in_both = (np.count_nonzero(each) / a.size for each in (a, b, a & b))
    return float((in_both - in_a * in_b) / (np.sqrt(in_a * (1 - in_a) * in_b * (1 - in_b)) + 1e-9))
