"""Training samples: patches with what each shows, from augmented windows around boxes and from whole photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.learning.features import Photo, centers_and_sizes, cut, patch_centers, window_features
from urbanloc.vision.learning.options import SAMPLING
from urbanloc.vision.models.backbone import PATCH

POSITIVE, NEGATIVE, UNKNOWN = 1, 0, -1


@dataclass(frozen=True)
class Labels:
    """What is known of one photo."""

    boxes: Array  # Left, top, right, bottom (N, 4), in fractions of the photo.
    classes: Array  # Each box's class, as an index.
    searched: Array  # For each class, whether all its objects have a box.


class Samples(NamedTuple):
    features: Array  # (N, D), in float16.
    targets: Array  # POSITIVE, NEGATIVE or UNKNOWN for each class: (N, C).
    boxes: Array  # For a positive, the offset to its box's centre and the logarithm of its size, in patches: (N, C, 4).

    def select(self, which: Array) -> "Samples":
        return Samples(*(each[which] for each in self))

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples(*map(np.concatenate, zip(*parts, strict=True)))


def assign(grid: Array, labels: Labels) -> Samples:
    """Label each patch of a grid (rows, columns, D), as FCOS does. The boxes are in fractions of the grid."""
    places = patch_centers(*grid.shape[:2])
    targets = np.tile(np.where(labels.searched, NEGATIVE, UNKNOWN).astype(np.int8), (len(places), 1))
    boxes, nearest = np.zeros((*targets.shape, 4), np.float32), np.full(targets.shape, np.inf)
    for box, index in zip(labels.boxes * (2 * grid.shape[1::-1]), labels.classes, strict=True):
        center, size = centers_and_sizes(box)
        offsets = center - places
        is_near = (np.abs(offsets) <= size / 2 + SAMPLING.center_patches).all(axis=1)
        targets[is_near & (targets[:, index] == NEGATIVE), index] = UNKNOWN
        distance = np.abs(offsets / np.maximum(SAMPLING.center_fraction * size, SAMPLING.center_patches)).max(axis=1)
        mine = (distance <= 1) & (distance < nearest[:, index])
        targets[mine, index], nearest[mine, index] = POSITIVE, distance[mine]
        boxes[mine, index, :2], boxes[mine, index, 2:] = offsets[mine], np.log(size.clip(0.1))
    return Samples(grid.reshape(len(places), -1).astype(np.float16), targets, boxes)


def sample_windows(photo: Photo, labels: Labels, box: Array, count: int, random: np.random.Generator) -> Samples:
    """Cut `count` windows that hold a box, each zoomed, shifted and mirrored at random."""
    side, (center, size) = SAMPLING.window * PATCH, centers_and_sizes(box * np.tile(photo.size, 2))
    low, high = np.log(SAMPLING.zooms)
    zooms = np.exp(low + (high - low) * (np.arange(count) + random.random(count)) / count)
    smallest, largest = np.array(SAMPLING.box_px) / (photo.zoom * size.max().clip(1))
    windows, inside = [], []
    for zoom in photo.zoom * zooms.clip(min(smallest, 1), max(largest, 1)):
        extent = np.rint(side / zoom * np.exp(random.normal(0, 0.06, 2)))
        middle = center + random.uniform(-0.42, 0.42, 2) * extent
        window = cut(photo.image, middle, extent, side)
        boxes = ((labels.boxes.reshape(-1, 2, 2) * photo.size - middle) / extent + 0.5).reshape(-1, 4)
        if random.random() < 0.5:
            window, boxes = window[:, ::-1], boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
        windows.append(window)
        inside.append(Labels(boxes, labels.classes, labels.searched))
    grids = window_features(np.array(windows))[:, 1:].reshape(count, SAMPLING.window, SAMPLING.window, -1)
    samples = Samples.join([assign(grid, each) for grid, each in zip(grids, inside, strict=True)])
    # Most of a window is easy background, so a part of it is enough.
    is_kept = (samples.targets == NEGATIVE).any(axis=1) & (random.random(len(samples.targets)) < 0.25)
    return samples.select(is_kept | (samples.targets == POSITIVE).any(axis=1))


def mine(grid: Array, labels: Labels, scores: Array, random: np.random.Generator) -> Samples:
    """Keep a photo's positives, the negatives with the highest `scores` (patches, C), and some random ones."""
    samples = assign(grid, labels)
    hardness = np.where(samples.targets == NEGATIVE, scores, -1).max(axis=1)
    is_kept = (samples.targets == POSITIVE).any(axis=1)
    is_kept[np.argsort(-hardness)[: SAMPLING.mined]] = is_kept[random.integers(len(is_kept), size=SAMPLING.mined)] = (
        True
    )
    return samples.select(is_kept)
