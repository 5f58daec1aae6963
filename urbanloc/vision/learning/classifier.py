"""Classifies crops by kernel ridge regression, whose scores fall to zero far from every example."""

from dataclasses import dataclass

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.learning.options import CROPS


@dataclass(frozen=True)
class Classifier:
    descriptors: Array  # (N, D), in float16.
    weights: Array  # (N, K).
    length_scale: Array

    def scores(self, descriptors: Array) -> Array:
        """Return (M, K) scores, of which about 1 means "like the examples of that kind, and no others"."""
        return np.asarray(_kernel(descriptors, self.descriptors, float(self.length_scale)) @ self.weights)


def train_classifier(
    descriptors: Array, targets: Array, length_scale: float = CROPS.length_scale
) -> tuple[Classifier, Array]:
    """Fit targets (N, K) of 0 and 1. Also return each example's leave-one-out scores."""
    inverse = np.linalg.inv(_kernel(descriptors, descriptors, length_scale) + CROPS.noise * np.eye(len(descriptors)))
    weights = inverse @ targets
    classifier = Classifier(descriptors.astype(np.float16), weights.astype(np.float32), np.array(length_scale))
    return classifier, targets - weights / inverse.diagonal()[:, None]


def _kernel(first: Array, second: Array, length_scale: float) -> Array:
    return np.asarray(np.exp((first.astype(np.float32) @ second.astype(np.float32).T - 1) / length_scale))
