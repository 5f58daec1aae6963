"""Finds objects that look like a few examples, by linear discriminant analysis (Hariharan et al., 2012).

The background's covariance whitens the patches, so no negative labels are needed. A head gives each match its box.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.learning.features import WIDTH, Photo, patch_features, unit
from urbanloc.vision.learning.head import Head, train_head, vote
from urbanloc.vision.learning.options import SAMPLING, TEMPLATES
from urbanloc.vision.learning.samples import Labels, Samples, sample_windows


class Example(NamedTuple):
    load: Callable[[], Photo]  # It is the same function for boxes in one photo.
    box: Array
    class_index: int
    object_index: int


@dataclass(frozen=True)
class Templates:
    mean: Array
    whitening: Array
    vectors: Array  # Unit vectors (T, WIDTH): one for each object, and one for each class.
    classes: Array  # Each template's class, as an index.
    thresholds: Array  # The least similarity that is a match, for each template.
    head: Head

    def of_classes(self, is_kept: Array) -> "Templates":
        kept = is_kept[self.classes]
        return replace(self, vectors=self.vectors[kept], classes=self.classes[kept], thresholds=self.thresholds[kept])

    def match(self, grid: Array) -> dict[int, tuple[Array, Array]]:
        """Return the scores and boxes of each class's matches in a grid of features."""
        similarities, boxes = _whiten(grid, self.mean, self.whitening) @ self.vectors.T, self.head.predict(grid)[1]
        margin = TEMPLATES.margin / np.array(grid.shape[1::-1])
        scores = TEMPLATES.min_score * np.exp((similarities - self.thresholds) / TEMPLATES.score_scale)
        found = {}
        for index in np.unique(self.classes).tolist():
            odds, voted = vote(
                scores[:, self.classes == index].max(axis=1), boxes[:, index], TEMPLATES.min_score, margin
            )
            found[index] = (odds / (1 + odds))[: TEMPLATES.peaks], voted[: TEMPLATES.peaks]
        return found


def train_templates(examples: Sequence[Example], seed: int) -> tuple[Templates, Array]:
    """Also return, for each example, whether templates that were made without it find it."""
    random, classes = np.random.default_rng(seed), np.array([example.class_index for example in examples])
    loaders, searched = list(dict.fromkeys(example.load for example in examples)), np.zeros(classes.max() + 1, bool)
    chosen = np.linspace(0, len(loaders) - 1, min(len(loaders), TEMPLATES.background_photos)).round()
    grids, windows = [], {}
    for number, load in enumerate(loaders):
        photo = load()
        if number in chosen:
            grids.append(patch_features(photo)[..., -WIDTH:].reshape(-1, WIDTH))
        for index, example in enumerate(examples):
            if example.load is load:
                labels = Labels(example.box[None], classes[[index]], searched)
                windows[index] = sample_windows(photo, labels, example.box, SAMPLING.windows_per_example, random)
    samples = [windows[index] for index in range(len(examples))]
    objects = np.array([example.object_index for example in examples])
    return _fit(samples, classes, objects, np.concatenate(grids), seed)


def _fit(
    samples: list[Samples], classes: Array, objects: Array, background: Array, seed: int
) -> tuple[Templates, Array]:
    variances, axes = np.linalg.eigh(np.cov(background.T, dtype=np.float32))
    mean, whitening = background.mean(axis=0), axes / np.sqrt(variances + TEMPLATES.shrinkage * variances.mean() + 1e-6)
    patches = [_whiten(each.features, mean, whitening) for each in samples]
    views = unit(np.array([each.mean(axis=0) for each in patches]))
    members = np.unique(np.vstack([groups == np.unique(groups)[:, None] for groups in (objects, classes)]), axis=0)
    vectors = unit(members @ views)
    # A template that matches much of the street, such as one of plain asphalt, needs a closer match.
    common = np.quantile(_whiten(background, mean, whitening) @ vectors.T, 1 - TEMPLATES.max_share, axis=0)
    thresholds = np.maximum(common, TEMPLATES.min_similarity)
    is_found = []
    for view, own, inside in zip(views, patches, members.T, strict=True):
        without = unit((members[inside] @ views - view).round(5))
        is_found.append((np.quantile(own @ without.T, 0.9, axis=0) >= thresholds[inside]).any())
    head = train_head(Samples.join(samples), seed, TEMPLATES.box_steps)
    return Templates(mean, whitening, vectors, classes[members.argmax(axis=1)], thresholds, head), np.array(is_found)


def _whiten(features: Array, mean: Array, whitening: Array) -> Array:
    return unit((features[..., -WIDTH:].reshape(-1, WIDTH) - mean) @ whitening)
