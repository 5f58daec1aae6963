"""Place recognition: small views of the map and of the photo are compared, and vote on where the photo lies.

A view's code is the sign of the mean patch feature in each of its quarters. Since features are centred on their own
image, what a whole season or sensor has in common drops out, and there is no vocabulary to fit.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from urbanloc.vision.arrays import Array

TILE_PATCHES = 32
"""Along each side of a tile of the map, whatever its level."""
VIEW_PATCHES = 8
CODE_BITS = 4 * 384
MAP_STRIDE, PHOTO_STRIDE = 4, 3
NEIGHBOURS = 16
VOTE_PATCHES = 3.0
"""How far a vote strays, from the gaps between the headings, scales and places that were tried."""
PLACES_PER_LOOK = 6


class Hits(NamedTuple):
    """References that resemble some views."""

    views: Array
    levels: Array
    xy: Array
    distances: Array


class Place(NamedTuple):
    votes: float
    level: int
    x: float
    y: float


def patch_m(level: Array | int) -> Array:
    return np.asarray(2.0**level / TILE_PATCHES)


def centred(features: Array) -> Array:
    """As unit vectors."""
    offsets = features - features.mean(axis=0)
    return np.asarray(offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-9))


def view_codes(features: Array, shown: Array, stride: int) -> tuple[Array, Array]:
    """Each view's bits, and its middle in patches east and north of the image's. Half-empty views are left out."""
    sums = np.zeros((shown.shape[0] + 1, shown.shape[1] + 1, features.shape[1] + 1), np.float32)
    sums[1:, 1:][shown] = np.column_stack([features, np.ones(len(features))])
    sums, half = sums.cumsum(axis=0).cumsum(axis=1), VIEW_PATCHES // 2
    quarters = sums[half:, half:] - sums[:-half, half:] - sums[half:, :-half] + sums[:-half, :-half]
    starts = (np.arange((side - VIEW_PATCHES) % stride // 2, side - VIEW_PATCHES + 1, stride) for side in shown.shape)
    tops, lefts = (start.ravel() for start in np.meshgrid(*starts, indexing="ij"))
    views = np.stack([quarters[tops + down, lefts + across] for down in (0, half) for across in (0, half)], axis=1)
    kept = views[..., -1].sum(axis=1) >= VIEW_PATCHES**2 / 2
    middles = np.column_stack([lefts + half - shown.shape[1] / 2, shown.shape[0] / 2 - tops - half])
    # An empty quarter gets random bits, or all views at the map's edge would resemble each other.
    noise = np.random.default_rng(np.packbits(features[0] > 0)).random(views[kept, :, :-1].shape) < 0.5
    codes = np.where(views[kept, :, -1:] > 0.5, views[kept, :, :-1] > 0, noise)
    return codes.reshape(kept.sum(), CODE_BITS), middles[kept]


def vote(hits: Hits, middles: Array) -> list[Place]:
    """Where most views agree that the middle of their look lies, the best first."""
    if not len(hits.views):
        return []
    furthest = np.zeros(len(middles))
    np.maximum.at(furthest, hits.views, hits.distances)
    weights = furthest[hits.views] - hits.distances + 1
    sizes = patch_m(hits.levels)[:, None]
    spots = hits.xy / sizes - middles[hits.views]
    apart = np.where(hits.levels[:, None] == hits.levels, cdist(spots, spots), np.inf)
    support = np.exp(-0.5 * (apart / VOTE_PATCHES) ** 2) * weights
    votes = np.sum([support[:, hits.views == view].max(axis=1) for view in np.unique(hits.views)], axis=0)
    places: list[Place] = []
    while len(places) < PLACES_PER_LOOK and votes[best := votes.argmax()] > 0:
        places.append(Place(float(votes[best]), int(hits.levels[best]), *(spots[best] * sizes[best]).tolist()))
        votes[apart[best] < VIEW_PATCHES] = 0
    return places
