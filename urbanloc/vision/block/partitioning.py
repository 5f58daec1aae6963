"""Cuts a long flight into blocks of bounded size, which share only the photos along their edges."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array

CORE_SHARE = 0.64  # Of a block. In a grid of 10 by 10 photos, this leaves one row around the core.


def cut_into_blocks(positions: Array, limit: int) -> Iterator[tuple[Array, Array]]:
    """Yields the sorted indices of at most `limit` of the (N, 2) positions, and the mask of those in the block's core.

    Each position is in the core of one block, and the nearest others fill that block.
    """
    if len(positions) <= limit:
        yield np.arange(len(positions)), np.ones(len(positions), bool)
        return
    tree = KDTree(positions)
    for core in _bisect(positions, np.arange(len(positions)), math.ceil(len(positions) / int(CORE_SHARE * limit))):
        around = np.setdiff1d(tree.query(positions[core], limit)[1], core)
        nearest = KDTree(positions[core]).query(positions[around])[0].argsort(kind="stable")
        indices = np.union1d(core, around[nearest[: limit - len(core)]])
        yield indices, np.isin(indices, core)


def _bisect(positions: Array, indices: Array, parts: int) -> list[Array]:
    """Splits across the longer side again and again, into parts of equal size."""
    if parts == 1:
        return [indices]
    along = positions[indices, np.ptp(positions[indices], axis=0).argmax()]
    first, second = np.split(indices[along.argsort(kind="stable")], [len(indices) * (parts // 2) // parts])
    return _bisect(positions, first, parts // 2) + _bisect(positions, second, parts - parts // 2)
