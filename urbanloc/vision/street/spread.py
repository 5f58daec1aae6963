"""Whether a pose is borne out across the photo, or only in one part of it, which may be a poster or a bus."""

from collections.abc import Sequence

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.street.refine import SAME_POSE_M, Registration

MIN_CELLS, MIN_CELL_SHARE = 5, 0.3
MIN_HULL_SHARE = 0.55
"""An occluder leaves a hole among the matches. A poster leaves them an island."""
MIN_FRAME_SHARE = 0.15
"""If the lens is unknown. A very wide one would explain a whole view that is shrunk onto a poster, and miss nothing."""
_CELLS, _ENOUGH = 108, 6


def is_confined(results: Sequence[Registration]) -> bool:
    """Of the best supported, with the matches of any that found the same pose from other references.

    A cell of the photo is missed if both it and the map have detail there, and nothing agrees.
    """
    result = max(results, key=lambda each: each.support)
    same = [each for each in results if each.distance_to(result) < SAME_POSE_M]
    camera, pixels = result.photo.lens.stated, result.photo.pixels
    side = (camera.width * camera.height / _CELLS) ** 0.5
    edges = [np.arange(0, length + side, side) for length in (camera.width, camera.height)]

    def counts(some: Array) -> Array:
        return np.histogramdd(some, edges)[0]

    inliers = pixels[np.unique(np.concatenate([each.keypoints for each in same]))]
    distinct = pixels[np.concatenate([each.distinct for each in same])]
    has_inliers = (counts(distinct) > 0) | (counts(inliers) > 1)
    is_missed = ~has_inliers & (np.minimum(counts(pixels), counts(result.expected)) >= _ENOUGH)
    if has_inliers.sum() < max(MIN_CELLS, MIN_CELL_SHARE * (has_inliers | is_missed).sum()):
        return True
    cells = (inliers / side).astype(np.float32)
    hull = cv2.convexHull(cells[has_inliers[*cells.astype(int).T]])
    outside = sum(cv2.pointPolygonTest(hull, middle, False) < 0 for middle in np.argwhere(is_missed) + 0.5)
    inside = cv2.contourArea(hull)
    return inside < max(MIN_HULL_SHARE * (inside + outside), MIN_FRAME_SHARE * _CELLS * result.photo.lens.is_guessed)
