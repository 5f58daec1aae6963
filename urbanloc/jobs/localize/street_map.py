"""A region's published street tiles, loaded on demand into a cache of bounded size."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

import numpy as np
from cachetools import LRUCache, cached

from urbanloc.storage.blobs import BlobStore, unpack
from urbanloc.storage.database import Row, as_bits
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.street.landmarks import Landmarks
from urbanloc.vision.street.lsh import Words
from urbanloc.vision.street.photo import Photo
from urbanloc.vision.street.recognizer import Recognizer
from urbanloc.vision.street.retrieval import Area, Shortlist

MAX_TILES, MAX_BUILDINGS = 32, 2000
"""That one search looks at."""
NEAR_M = 400.0
"""A prior that is vaguer than this adds no tiles of its own, and has the index asked about its area too."""
VOTERS = 2049
"""Fewer than so many keypoints of each kind that are looked up in the index."""
VOTED_BUILDINGS, VOTED_TILES, VOTED_SHARE = 32, 8, 0.2
"""A tile is searched only if one of its buildings has this share of the winner's votes, which a twin would have."""
CACHE_BYTES = 2**30
"""For all regions of a process. Blobs are named by their content, so nothing in it is ever stale."""

_ANYWHERE = Area((0.0, 0.0), math.inf)
_CAMERAS_M = 50.0
"""How far a photo may be from the cameras of a tile that can place it."""
_cache: LRUCache[str, Recognizer | Landmarks] = LRUCache(CACHE_BYTES, lambda part: part.bytes)
_lock = threading.Lock()


@dataclass(eq=False)
class StoredTile:
    """It holds what it has loaded until the query ends, whatever the cache drops."""

    blobs: BlobStore
    recognizer_key: str
    landmarks_key: str

    @cached_property
    def recognizer(self) -> Recognizer:
        return _recognizer(self.blobs, self.recognizer_key)

    @cached_property
    def landmarks(self) -> Landmarks:
        return _landmarks(self.blobs, self.landmarks_key)


class StreetMap:
    def __init__(self, stores: Stores, region: RegionRecord) -> None:
        self._stores, self._region = stores, region.id

    def shortlist(self, photo: Photo, area: Area | None) -> Shortlist:
        """All of a small map. Of a large one, the tiles near the prior and those that the index votes for."""
        rows = sorted(self._stores.db.rows("street.some", region=self._region, count=MAX_TILES + 1))
        voted: list[Row] = []
        if is_partial := rows != _affordable(rows):
            rows, voted = [], self._voted(photo, _ANYWHERE)
            if area and area.radius <= NEAR_M:
                rows = _affordable(self._stores.db.rows("street.near", **self._where(area), count=MAX_TILES))
            elif area:
                voted += self._voted(photo, area)
        tiles = {
            row.result_id: StoredTile(self._stores.blobs, row.recognizer, row.landmarks) for row in (*rows, *voted)
        }
        buildings = [(tiles[row.result_id], row.building_id) for row in voted if row.result_id in tiles]
        return Shortlist(list(tiles.values()), buildings, is_partial)

    def _voted(self, photo: Photo, area: Area) -> list[Row]:
        """The buildings with the most votes, in the few leading tiles."""
        hashed = [Words.of(found.descriptors[:: len(found) // VOTERS + 1]) for found in photo.features.values()]
        words, codes = map(np.concatenate, zip(*hashed, strict=True))
        # As lists, these would take the driver about as long to send as the server takes to answer.
        asked = {"words": " ".join(map(str, words.tolist())), "codes": " ".join(as_bits(codes))}
        rows = self._stores.db.rows("street.voted", **self._where(area), **asked, count=VOTED_BUILDINGS)
        strong = dict.fromkeys(row.result_id for row in rows if row.votes >= VOTED_SHARE * rows[0].votes)
        return [row for row in rows if row.result_id in islice(strong, VOTED_TILES)]

    def _where(self, area: Area) -> dict[str, float]:
        return {"region": self._region, "x": area.xy[0], "y": area.xy[1], "radius": area.radius + _CAMERAS_M}


def _affordable(rows: list[Row]) -> list[Row]:
    before = accumulate((row.buildings for row in rows[:MAX_TILES]), initial=0)
    return [row for row, count in zip(rows[:MAX_TILES], before, strict=False) if count < MAX_BUILDINGS]


@cached(_cache, lambda _, key: key, _lock)
def _recognizer(blobs: BlobStore, key: str) -> Recognizer:
    return Recognizer.from_arrays(unpack(blobs.get(key)))


@cached(_cache, lambda _, key: key, _lock)
def _landmarks(blobs: BlobStore, key: str) -> Landmarks:
    return Landmarks.from_arrays(unpack(blobs.get(key)))
