"""A region's published street tiles, loaded on demand into a cache of bounded size."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

from cachetools import LRUCache, cached

from urbanloc.storage.blobs import BlobStore, unpack
from urbanloc.storage.database import Row, as_bits
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.street.landmarks import Landmarks
from urbanloc.vision.street.recognition import Area, Shortlist
from urbanloc.vision.street.recognizer import Recognizer
from urbanloc.vision.street.words import Words

MAX_TILES, MAX_BUILDINGS = 32, 2000
"""That one search looks at."""
NEAR_M = 400.0
"""A prior that is vaguer than this does not choose the tiles."""
VOTERS = 3072
"""The most keypoints that are looked up in the index."""
VOTED_BUILDINGS, VOTED_TILES, VOTED_SHARE = 32, 8, 0.2
"""A tile is searched only if one of its buildings has this share of the winner's votes, which a twin would have."""
CACHE_BYTES = 2**30
"""For all regions of a process. Blobs are named by their content, so nothing in it is ever stale."""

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
    """One statement names all the blobs of a search, so they are those of one build, and of the latest."""

    def __init__(self, stores: Stores, region: RegionRecord) -> None:
        self._stores, self._region = stores, region.id

    def shortlists(self, area: Area, descriptors: Array) -> Iterator[Shortlist]:
        db, (x, y) = self._stores.db, area.xy
        where = {"region": self._region, "x": x, "y": y, "radius": area.radius + _CAMERAS_M}
        if area.radius <= NEAR_M:
            yield Shortlist(list(map(self._tile, _affordable(db.rows("street.near", **where, count=MAX_TILES)))))
            return
        if (rows := sorted(db.rows("street.some", region=self._region, count=MAX_TILES + 1))) == _affordable(rows):
            yield Shortlist(list(map(self._tile, rows)))
        words, codes = Words.of(descriptors[:: math.ceil(len(descriptors) / VOTERS)])
        # As lists, these would take the driver about as long to send as the server takes to answer.
        asked = {"words": " ".join(map(str, words.tolist())), "codes": " ".join(as_bits(codes))}
        rows = db.rows("street.voted", **where, **asked, count=VOTED_BUILDINGS)
        strong = {row.result_id: self._tile(row) for row in rows if row.votes >= VOTED_SHARE * rows[0].votes}
        tiles = dict(islice(strong.items(), VOTED_TILES))
        leads = [(tiles[row.result_id], row.building_id) for row in rows if row.result_id in tiles]
        yield Shortlist(list(tiles.values()), leads)

    def _tile(self, row: Row) -> StoredTile:
        return StoredTile(self._stores.blobs, row.recognizer, row.landmarks)


def _affordable(rows: list[Row]) -> list[Row]:
    before = accumulate((row.buildings for row in rows[:MAX_TILES]), initial=0)
    return [row for row, count in zip(rows[:MAX_TILES], before, strict=False) if count < MAX_BUILDINGS]


@cached(_cache, lambda _, key: key, _lock)
def _recognizer(blobs: BlobStore, key: str) -> Recognizer:
    return Recognizer(**unpack(blobs.get(key)))


@cached(_cache, lambda _, key: key, _lock)
def _landmarks(blobs: BlobStore, key: str) -> Landmarks:
    return Landmarks.from_arrays(unpack(blobs.get(key)))
