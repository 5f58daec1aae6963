"""Compares a photo with the map's view from its pose by the backbone's features, patch by patch.

Matches can fix a pose from a fifth of a photo, and say nothing of the rest. In another season that rest is still most
like its own part of the map, though it has moved by a few pixels. Around a look-alike it is not.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from urbanloc.vision.aerial.alignment import Render
from urbanloc.vision.aerial.retrieval import centred
from urbanloc.vision.arrays import Array
from urbanloc.vision.models.backbone import PATCH, Backbone
from urbanloc.vision.pose import PoseEstimate


class SimilarityOptions(NamedTuple):
    patches: int = 432  # In the photo, so that a patch is about the size of a house's roof at most.
    layer: int = 3  # So early a layer still tells one tree from the next.
    max_shift: float = 2.3  # In patches. A roof at a tenth of the flying height leans so far at the photo's edge.
    min_patches: int = 40  # That the map must cover. Among fewer, a patch is too often found by chance.
    area: float = 0.08  # The sigma of the window in which found patches are counted, over the photo's sides.
    poster_share: float = 0.5  # Of the frame. A picture of the place that is no larger must not pass for it.
    min_quantile: float = 0.1  # Of those windows. Any true place has so many that have changed.


OPTIONS = SimilarityOptions()


def least_similarity(backbone: Backbone, render: Render, image: Array, pose: PoseEstimate) -> float:
    """Returns the share of patches that are found, beyond chance, in the least similar areas that the map covers.

    A patch is found if the other image's most similar one is near its own place. Another season loses some
    patches all over, and another place loses whole areas. The result is 0 if one poster could hold the similar areas,
    as at the map's edge, where the rest of the photo has nothing to be compared with.
    """
    zoom = math.sqrt(OPTIONS.patches / (image.shape[0] * image.shape[1]))
    columns, rows = (round(side * zoom) for side in image.shape[1::-1])
    size = columns * PATCH, rows * PATCH
    view = render(pose.camera.resized(2 * size[0], 2 * size[1]), pose.rotation, pose.center)[0]
    view, photo = (cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in (view, image))
    mask = (view[..., 3] == 255).reshape(rows, PATCH, columns, PATCH).mean(axis=(1, 3)) > 0.9
    if len(cells := np.argwhere(mask)) < OPTIONS.min_patches:
        return 0
    positions = (cells + 0.5) / mask.shape
    # Features vary smoothly with a patch's place in its image, by which any two images would seem to match.
    trends = np.linalg.qr(np.column_stack([np.ones(len(cells)), positions, positions**2, positions.prod(axis=1)]))[0]
    features = (backbone.features(picture, mask, OPTIONS.layer) for picture in (photo, view[..., :3]))
    seen, rendered = (centred(each - trends @ (trends.T @ each)) for each in features)
    is_near, similarity = cdist(cells, cells) <= OPTIONS.max_shift, seen @ rendered.T
    nearest = np.array([similarity.argmax(axis=0), similarity.argmax(axis=1)])
    found = is_near[np.arange(len(cells)), nearest].mean(axis=0) - is_near.mean(axis=1)
    windows = np.exp(-0.5 * cdist(positions, positions, "sqeuclidean") / OPTIONS.area**2)
    local = windows @ found / windows.sum(axis=1)
    # Smoothing leaves the edge of a poster at half of the level inside it.
    similar = positions[local >= np.median(local) / 2].astype(np.float32)
    if len(similar) < OPTIONS.min_patches or cv2.contourArea(cv2.convexHull(similar)) <= OPTIONS.poster_share:
        return 0
    # This is the median of what the largest poster would leave of the covered part.
    quantile = max((1 - OPTIONS.poster_share / mask.mean()) / 2, OPTIONS.min_quantile)
    return max(0, float(np.quantile(local, quantile)))
