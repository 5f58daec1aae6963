"""Hashes local descriptors, so that a sorted index of a whole city's points can say which buildings a photo shows.

Like descriptors tend to have words that begin alike, and so lie side by side in the index, however large it is. Their
codes then tell how alike they are. Nothing is fitted, so a new tile changes no other.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import hadamard

from urbanloc.vision.arrays import Array

CODE_BITS = 128
_LETTERS, _AXES = 8, 32
"""A letter is the one of so many axes along which a descriptor reaches farthest, and which way."""


class Words(NamedTuple):
    words: Array
    codes: Array
    """Rows of bytes: the sign of each descriptor along `CODE_BITS` other axes."""

    @classmethod
    def of(cls, descriptors: Array) -> Self:
        signs, letters = np.hsplit(descriptors.astype(np.float32) @ _axes()[: descriptors.shape[1]], [CODE_BITS])
        letters = letters.reshape(-1, _LETTERS, _AXES)
        farthest = np.abs(letters).argmax(axis=2)
        is_ahead = np.take_along_axis(letters, farthest[..., None], axis=2)[..., 0] > 0
        return cls((2 * farthest + is_ahead) @ (2 * _AXES) ** np.arange(_LETTERS)[::-1], np.packbits(signs > 0, axis=1))


@cache
def _axes() -> Array:
    """Each is of 1 and -1 in equal numbers: products are exact, and blind to what all of SIFT's positive bins share."""
    random = np.random.RandomState(0)  # Unlike a `Generator`, it is the same in every release of NumPy.
    shuffled = [random.permutation(hadamard(128, np.float32)[:, 1:]) for _ in range(4)]
    return np.hstack(shuffled)[:, : CODE_BITS + _LETTERS * _AXES]
