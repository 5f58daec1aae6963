"""Pairs as blobs, by their keys. In a blob, a pair's ends are image ids."""

from collections.abc import Mapping

import numpy as np

from urbanloc.storage.blobs import pack, unpack
from urbanloc.vision.sfm.two_view import Pair


def pack_pairs(pairs: Mapping[int, Pair], recipe: int) -> bytes:
    """`recipe` stands for the way that they were matched."""
    values = pairs.values()
    return pack(
        {
            "recipe": np.array(recipe),
            "keys": np.array(list(pairs), np.int64),
            "ends": np.array([(pair.first, pair.second) for pair in values], np.int64),
            "rotations": np.array([pair.rotation for pair in values]),
            "directions": np.array([pair.direction for pair in values]),
            "starts": np.cumsum([0, *(len(pair.matches) for pair in values)]),
            "matches": np.vstack([np.zeros((0, 2), int), *(pair.matches for pair in values)]).astype(np.uint16),
        }
    )


def unpack_pairs(data: bytes, recipe: int | None = None) -> dict[int, Pair]:
    """With a `recipe`, nothing unless the pairs were matched that way."""
    blob = unpack(data)
    if recipe not in (None, blob["recipe"]):
        return {}
    starts = blob["starts"]
    return {
        key: Pair(
            first, second, blob["rotations"][i], blob["directions"][i], blob["matches"][starts[i] : starts[i + 1]]
        )
        for i, (key, (first, second)) in enumerate(zip(blob["keys"].tolist(), blob["ends"].tolist(), strict=True))
    }
