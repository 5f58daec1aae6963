"""Reconstructions and image pairs as blobs. In a blob, a pair's ends are image ids."""

from collections.abc import Iterable, Mapping

import numpy as np

from urbanloc.storage.blobs import BlobStore, pack, unpack
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.view_graph import Pair


def pack_reconstruction(model: Reconstruction) -> bytes:
    return pack(vars(model))


def load_reconstruction(blobs: BlobStore, keys: Iterable[str]) -> Reconstruction:
    """Concatenates the reconstructions that `align` stored for some tiles, in the region's frame."""
    return Reconstruction.joined([Reconstruction.from_arrays(unpack(blobs.get(key))) for key in keys])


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
    matches = np.split(blob["matches"], blob["starts"][1:])
    return {
        key: Pair(first, second, blob["rotations"][i], blob["directions"][i], matches[i])
        for i, (key, (first, second)) in enumerate(zip(blob["keys"].tolist(), blob["ends"].tolist(), strict=True))
    }
