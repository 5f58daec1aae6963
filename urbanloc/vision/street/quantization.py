"""Scalar quantization of features to 4 bits a channel, for storage."""

from collections.abc import Mapping

import numpy as np

from urbanloc.vision.arrays import Array

STEP_SIGMAS = 0.335
"""This step gives a normal distribution the least error: 11% of its sigma, which lowers a cosine by 0.6%."""


def encode(name: str, features: Array) -> dict[str, Array]:
    """Returns named arrays for (..., N, D) features, where D is even. Each channel has its own mean and step."""
    rows = features.astype(np.float32) if features.size else np.zeros((1, features.shape[-1]), np.float32)
    means = rows.mean(axis=-2, keepdims=True).astype(np.float16)
    steps = (STEP_SIGMAS * rows.std(axis=-2, keepdims=True) + 1e-4).astype(np.float16)
    levels = ((features.astype(np.float32) - means) / steps + 8).clip(0, 15).astype(np.uint8)
    return {f"{name}_levels": levels[..., ::2] << 4 | levels[..., 1::2], f"{name}_means": means, f"{name}_steps": steps}


def decode(name: str, arrays: Mapping[str, Array]) -> Array:
    """Returns the features that `encode` stored under this name, in float32."""
    pairs, means, steps = (arrays[f"{name}_{part}"] for part in ("levels", "means", "steps"))
    levels = np.stack([pairs >> 4, pairs & 15], axis=-1).reshape(*pairs.shape[:-1], means.shape[-1])
    return np.asarray((levels - np.float32(7.5)) * steps + means)
