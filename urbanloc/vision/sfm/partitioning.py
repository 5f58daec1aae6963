"""Partitions images into overlapping parts, so that no reconstruction outgrows its memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from urbanloc.vision.arrays import Array

MAX_IMAGES = 800  # In one part, to bound the memory of bundle adjustment.
OVERLAP = 0.1  # The share of the images by which each half reaches past a cut, so that they can be aligned.


def partition(positions: Array, limit: int = MAX_IMAGES) -> Iterator[tuple[Array, Array]]:
    """Bisects (N, 2) positions recursively. Yields each part's indices, and weights that fall to 0 toward its cuts."""
    if len(positions) <= limit:
        yield np.arange(len(positions)), np.ones(len(positions))
        return
    along = positions[:, np.ptp(positions, axis=0).argmax()]
    rank = (np.argsort(np.argsort(along, kind="stable")) + 0.5) / len(positions)
    for side in (rank, 1 - rank):
        confidence = ((0.5 + OVERLAP - side) / (2 * OVERLAP)).clip(0, 1)
        half = np.flatnonzero(confidence)
        for indices, inner_confidence in partition(positions[half], limit):
            yield half[indices], confidence[half[indices]] * inner_confidence


def halo_confidence(positions: Array, bounds: Sequence[float], halo: float) -> Array:
    """Weights (N, 2) positions by 1 well inside a tile, a half on its edge, and almost 0 at the rim of its halo."""
    inset = np.minimum(positions - bounds[:2], bounds[2:] - positions)
    return np.asarray((0.5 + inset / (2 * halo)).clip(0, 1).prod(axis=1).clip(1e-3))
