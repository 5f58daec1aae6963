"""Place recognition in the manner of AnyLoc: VLAD over DINOv2's attention values, searched exhaustively."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.cluster.vq import kmeans2

from urbanloc.geo.tiles import Tile
from urbanloc.jobs.stages.references import tile_view
from urbanloc.vision.aerial.retrieval import patch_m
from urbanloc.vision.models.backbone import backbone

LAYER = 9
"""As far into this model as AnyLoc's layer is into its own."""
CENTRES = 32
REACH_PATCHES = 9
"""Makes a reference as large as a photo."""


def unit(vectors):
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def features(image, shown):
    return unit(backbone().features(image, shown, LAYER))


class AnyLoc:
    def __init__(self, stores, region, tiles: list[Tile], cache: Path):
        cache.mkdir(exist_ok=True)
        by_level = defaultdict(list)
        for tile in tiles:
            if not (path := cache / f"{tile.level}_{tile.x}_{tile.y}.npz").exists():
                image, shown, points = tile_view(stores, region, tile)
                np.savez(cache / "draft.npz", features=features(image, shown).astype(np.float16), xy=points[:, :2])
                (cache / "draft.npz").replace(path)
            by_level[tile.level].append(dict(np.load(path)))
        self._tiles = by_level
        sample = np.concatenate([tile["features"][::8] for level in by_level.values() for tile in level])
        self._centres = unit(kmeans2(sample.astype(np.float32), CENTRES, 15, minit="points", rng=0)[0])

    def describe(self, patches):
        members = np.eye(CENTRES, dtype=np.float32)[(patches @ self._centres.T).argmax(axis=1)]
        return unit(unit(members.T @ patches - members.sum(axis=0)[:, None] * self._centres).ravel())

    def best(self, queries, references):
        """The (level, x, y) among `references` that is most like each query's features."""
        asked, scores = np.array([self.describe(query) for query in queries]), []
        middles = {level: np.array([tile["xy"].mean(axis=0) for tile in tiles]) for level, tiles in self._tiles.items()}
        for level, *xy in references:
            close = np.flatnonzero(np.abs(middles[level] - xy).max(axis=1) < 1.3 * 2**level)
            tiles, reach = [self._tiles[level][index] for index in close], REACH_PATCHES * patch_m(level)
            patches = np.concatenate([tile["features"][np.abs(tile["xy"] - xy).max(axis=1) < reach] for tile in tiles])
            scores.append(asked @ self.describe(patches.astype(np.float32)))
        return [references[index] for index in np.argmax(scores, axis=0)]
