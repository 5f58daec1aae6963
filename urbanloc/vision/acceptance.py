"""A calibrated score for hypothesis verification: logistic regression on a few statistics of a pose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from urbanloc.vision.arrays import Array

Evidence = Mapping[str, float]
"""Statistics of one pose, by name. Each is defined so that more of it is better."""


@dataclass(frozen=True)
class Acceptance:
    bias: float
    weights: Mapping[str, float]

    def probability(self, evidence: Evidence) -> float:
        """That the pose is right, among poses like those that were fitted."""
        return float(expit(self.bias + sum(weight * evidence[name] for name, weight in self.weights.items())))

    @classmethod
    def fit(cls, samples: Sequence[Evidence], is_right: Sequence[bool], penalty: float = 0.1) -> Self:
        """No weight is negative, so that better evidence never lowers the score, even unlike any that was fitted.

        `penalty` is the precision of a Gaussian prior on the weights of the standardized statistics.
        """
        names, labels = list(samples[0]), np.array(is_right, float)
        values = np.array([[sample[name] for name in names] for sample in samples])
        mean, deviation = values.mean(axis=0), values.std(axis=0).clip(1e-6)
        design = np.column_stack([np.ones(len(values)), (values - mean) / deviation])

        def loss(weights: Array) -> tuple[float, Array]:
            logits, penalized = design @ weights, np.r_[0, weights[1:]]
            value = (np.logaddexp(0, logits) - labels * logits).sum() + penalty * penalized @ penalized / 2
            return value, design.T @ (expit(logits) - labels) + penalty * penalized

        bounds = [(None, None), *[(0, None)] * len(names)]
        fitted = minimize(loss, np.zeros(design.shape[1]), jac=True, bounds=bounds).x
        weights = fitted[1:] / deviation
        return cls(
            round(float(fitted[0] - weights @ mean), 2), dict(zip(names, weights.round(2).tolist(), strict=True))
        )
