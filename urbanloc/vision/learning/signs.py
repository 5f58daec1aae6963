"""Describes signs so that their types can be told apart, in photos and in drawings."""

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.learning.classifier import Classifier
from urbanloc.vision.learning.features import centers_and_sizes, cut, describe_boxes, unit
from urbanloc.vision.learning.options import SIGNS


def describe_signs(image: Array, boxes: Array, descriptors: Array) -> Array:
    """Join the boxes' DINOv2 descriptors, which tell shapes and colours, with their symbols' gradients."""
    pairs = zip(*centers_and_sizes(boxes * (2 * image.shape[1::-1])), strict=True)
    gradients = np.array(
        [_histograms(cut(image, center, SIGNS.symbol * size, SIGNS.side_px)) for center, size in pairs]
    )
    return np.hstack([np.sqrt(1 - SIGNS.weight) * descriptors, np.sqrt(SIGNS.weight) * gradients])


def score_types(classifier: Classifier, image: Array, box: Array, descriptor: Array) -> Array:
    """Return each type's score (1, K) for a detected box, after the small shift and zoom that fit any type best."""
    center, size = centers_and_sizes(box)
    steps = np.indices((3, 3, 3)).reshape(3, -1).T - 1
    centers, halves = center + SIGNS.shift * steps[:, :2] * size, (1 + SIGNS.zoom * steps[:, 2:]) * size / 2
    boxes = np.hstack([centers - halves, centers + halves])
    scores = classifier.scores(describe_signs(image, boxes, descriptor.repeat(len(boxes), axis=0)))
    return scores[[scores.max(axis=1).argmax()]]


def choose_types(scores: Array) -> Array:
    """Return each row's best column, or -1 where its score is low or another's is near."""
    second, best = np.sort(np.pad(scores, ((0, 0), (1, 0))), axis=1)[:, -2:].T
    is_sure = (best >= SIGNS.min_score) & (best - second >= SIGNS.min_margin)
    return np.where(is_sure, scores.argmax(axis=1), -1)


def _histograms(crop: Array) -> Array:
    """Return a unit histogram of oriented gradients, in overlapping cells."""
    grey = cv2.GaussianBlur(crop.astype(np.float32).mean(axis=2), (0, 0), SIGNS.blur_px)
    down, across = np.gradient(grey)
    angles = np.arctan2(down, across)[..., None] - np.arange(8) * np.pi / 4
    votes = np.hypot(down, across)[..., None] * np.cos(angles).clip(0) ** 5
    step = SIGNS.cell_px
    cells = cv2.GaussianBlur(votes, (0, 0), SIGNS.pool * step)[step // 2 :: step, step // 2 :: step]
    return unit(np.sqrt(cells).ravel() - np.sqrt(cells).mean())


def describe_picture(picture: Array) -> Array:
    """Return descriptors of an RGBA drawing of a sign, as it would look in a street from a few distances."""
    height, width = picture.shape[:2]
    # White that reaches a corner is paper, unless it is most of the picture, as on a plate that has no rim.
    _, parts = cv2.connectedComponents((picture[..., :3].min(axis=2) > 235).astype(np.uint8), connectivity=4)
    corners = parts[:: max(1, height - 1), :: max(1, width - 1)]
    is_paper = np.isin(parts, corners[corners > 0]) & (picture[..., 3].min() == 255)
    alpha = (picture[..., 3] / 255 * ~(is_paper & (is_paper.mean() < 0.6)))[..., None]
    left, top, width, height = cv2.boundingRect((alpha > 0.5).astype(np.uint8)) if alpha.max() > 0.5 else (0, 0, 1, 1)
    inside, random = np.s_[top : top + height, left : left + width], np.random.default_rng(0)
    descriptors = []
    for size_px, shade in SIGNS.picture_views:
        scene = cv2.resize(
            random.normal(shade, 25, (6, 6, 1)) + random.normal(0, 6, (6, 6, 3)), (2 * width, 2 * height)
        )
        middle = scene[height // 2 :, width // 2 :][:height, :width]
        middle += alpha[inside] * (30 + 0.7 * picture[inside][..., :3] - middle)
        small = cv2.resize(scene.clip(0, 255).astype(np.uint8), (2 * size_px,) * 2, interpolation=cv2.INTER_AREA)
        photo, box = cv2.GaussianBlur(small, (0, 0), 0.7), np.array([[0.25, 0.25, 0.75, 0.75]])
        descriptors.append(describe_signs(photo, box, describe_boxes(photo, box)))
    return np.concatenate(descriptors)
