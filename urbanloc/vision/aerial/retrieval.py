"""Place retrieval: windows of a rectified photo look up the map's most similar windows, and vote on its position.

A window's code is the sign of the mean patch feature in each of its quarters. Since features are centred on their own
image, what a whole season or sensor has in common drops out, and there is no vocabulary to fit.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from urbanloc.vision.arrays import Array

# Stored references depend on these four.
TILE_PATCHES = 32  # Along each side of a tile of the map, whatever its level.
WINDOW_PATCHES = 8
MAP_STRIDE = 4  # In patches, so that windows overlap by half.
CODE_BITS = 4 * 384


class RetrievalOptions(NamedTuple):
    photo_stride: int = 3  # In patches. It shares no factor with the map's, so some windows always line up.
    neighbours: int = 16  # The references that each window votes for.
    vote_sigma: float = 3.0  # In patches, from the gaps between the headings, scales and windows that were tried.
    places_per_view: int = 6  # The true place is seldom further down one view's list.


OPTIONS = RetrievalOptions()


class Neighbours(NamedTuple):
    """Pairs of a query window and a reference that resembles it."""

    windows: Array  # (N,), the index of the query window.
    levels: Array  # (N,), of the reference's tile, which is 2 ** level metres wide.
    xy: Array  # (N, 2), the reference's middle in the map's frame.
    distances: Array  # (N,), in bits.


class Place(NamedTuple):
    """Where the middle of a rectified view may lie, and the level that has its scale."""

    votes: float
    level: int
    x: float
    y: float


def patch_m(level: Array | int) -> Array:
    """Returns the width of a patch on the ground at a level."""
    return np.asarray(2.0**level / TILE_PATCHES)


def centred(features: Array) -> Array:
    """Subtracts the mean from (N, D) features, and scales each to unit length."""
    offsets = features - features.mean(axis=0)
    return np.asarray(offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-9))


def window_codes(features: Array, mask: Array, stride: int) -> tuple[Array, Array]:
    """Returns each window's bits, and its middle in patches east and north of the image's middle.

    The (N, D) features are those of the patches in `mask`. Windows that are over half empty are left out.
    """
    sums = np.zeros((mask.shape[0] + 1, mask.shape[1] + 1, features.shape[1] + 1), np.float32)
    sums[1:, 1:][mask] = np.column_stack([features, np.ones(len(features))])
    sums, half = sums.cumsum(axis=0).cumsum(axis=1), WINDOW_PATCHES // 2
    quarters = sums[half:, half:] - sums[:-half, half:] - sums[half:, :-half] + sums[:-half, :-half]
    starts = (
        np.arange((side - WINDOW_PATCHES) % stride // 2, side - WINDOW_PATCHES + 1, stride) for side in mask.shape
    )
    tops, lefts = (start.ravel() for start in np.meshgrid(*starts, indexing="ij"))
    windows = np.stack([quarters[tops + down, lefts + across] for down in (0, half) for across in (0, half)], axis=1)
    kept = windows[..., -1].sum(axis=1) >= WINDOW_PATCHES**2 / 2
    middles = np.column_stack([lefts + half - mask.shape[1] / 2, mask.shape[0] / 2 - tops - half])
    # An empty quarter gets random bits, or all windows at the map's edge would resemble each other.
    noise = np.random.default_rng(np.packbits(features[0] > 0)).random(windows[kept, :, :-1].shape) < 0.5
    codes = np.where(windows[kept, :, -1:] > 0.5, windows[kept, :, :-1] > 0, noise)
    return codes.reshape(kept.sum(), CODE_BITS), middles[kept]


def vote(hits: Neighbours, middles: Array) -> list[Place]:
    """Finds the peaks of a Hough vote for the middle of the view that the windows are from, the highest first."""
    if not len(hits.windows):
        return []
    furthest = np.zeros(len(middles))
    np.maximum.at(furthest, hits.windows, hits.distances)
    weights = furthest[hits.windows] - hits.distances + 1
    sizes = patch_m(hits.levels)[:, None]
    centers = hits.xy / sizes - middles[hits.windows]
    apart = np.where(hits.levels[:, None] == hits.levels, cdist(centers, centers), np.inf)
    support = np.exp(-0.5 * (apart / OPTIONS.vote_sigma) ** 2) * weights
    votes = np.sum([support[:, hits.windows == each].max(axis=1) for each in np.unique(hits.windows)], axis=0)
    places: list[Place] = []
    while len(places) < OPTIONS.places_per_view and votes[best := votes.argmax()] > 0:
        places.append(Place(float(votes[best]), int(hits.levels[best]), *(centers[best] * sizes[best]).tolist()))
        votes[apart[best] < WINDOW_PATCHES] = 0
    return places
