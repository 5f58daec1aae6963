"""Trains a detection head on labelled photos, with hard negative mining, and tests it on some that it has not seen."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from urbanloc.vision.arrays import Array
from urbanloc.vision.learning.features import Photo, patch_features
from urbanloc.vision.learning.head import Head, train_head, vote
from urbanloc.vision.learning.options import HEAD, SAMPLING
from urbanloc.vision.learning.samples import Labels, Samples, mine, sample_windows

Boxes = dict[int, tuple[Array, Array]]
"""The scores (N,) and boxes (N, 4) of each class in a photo."""


class LabelledPhoto(NamedTuple):
    load: Callable[[], Photo]
    labels: Labels


def detect(head: Head, grid: Array) -> Boxes:
    scores, boxes = head.predict(grid)
    voted = (vote(scores[:, index], boxes[:, index], HEAD.min_score, np.zeros(2)) for index in range(scores.shape[1]))
    return {index: (expit(logit(best) + HEAD.logit_shift), box) for index, (best, box) in enumerate(voted)}


def train_detector(
    training: Sequence[LabelledPhoto], held_out: Sequence[LabelledPhoto], seed: int
) -> tuple[Head, list[Boxes]]:
    """Return a head trained on all the photos, and what one trained without the `held_out` ones finds in those."""
    random = np.random.default_rng(seed)
    # A city has more labels than the head needs, so a common class gives windows for only a share of its boxes.
    classes = np.concatenate([each.labels.classes for each in (*training, *held_out)])
    shares = SAMPLING.boxes_per_class / np.bincount(classes).clip(1)

    def windows(photo: Photo, labels: Labels) -> list[Samples]:
        boxes = labels.boxes[random.random(len(labels.boxes)) < shares[labels.classes]]
        return [sample_windows(photo, labels, box, SAMPLING.windows_per_box, random) for box in boxes]

    samples = [each for load, labels in training for each in windows(load(), labels)]
    head = train_head(Samples.join(samples), seed, HEAD.steps // 3)
    for load, labels in training:
        grid = patch_features(load())
        samples.append(mine(grid, labels, head.predict(grid)[0], random))
    head, found = train_head(Samples.join(samples), seed, HEAD.steps), []
    for load, labels in held_out:
        found.append(detect(head, grid := patch_features(photo := load())))
        samples += [mine(grid, labels, head.predict(grid)[0], random), *windows(photo, labels)]
    return train_head(Samples.join(samples), seed, HEAD.steps), found
