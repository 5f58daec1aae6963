"""Splits a crowded tile into overlapping parts, so that no reconstruction outgrows its memory."""

from collections.abc import Iterator

import numpy as np

from urbanloc.vision.arrays import Array

MAX_IMAGES = 800
OVERLAP = 0.1


def parts(places: Array, limit: int = MAX_IMAGES) -> Iterator[tuple[Array, Array]]:
    """Each part's indices, in order, and a trust for each that falls to 0 toward the part's cuts."""
    if len(places) <= limit:
        yield np.arange(len(places)), np.ones(len(places))
        return
    along = places[:, np.ptp(places, axis=0).argmax()]
    rank = (np.argsort(np.argsort(along, kind="stable")) + 0.5) / len(places)
    for side in (rank, 1 - rank):
        trust = ((0.5 + OVERLAP - side) / (2 * OVERLAP)).clip(0, 1)
        half = np.flatnonzero(trust)
        for indices, inner_trust in parts(places[half], limit):
            yield half[indices], trust[half[indices]] * inner_trust
