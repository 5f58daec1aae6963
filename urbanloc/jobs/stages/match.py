"""The stage `match`: the verified pairs that a tile's photos lead. A pair is matched once, and then reused."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np

from urbanloc.geo.tiles import Tile
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.reconstruction_io import pack_pairs, unpack_pairs
from urbanloc.jobs.stages.sfm_inputs import Photos, digest
from urbanloc.jobs.stages.stage import Output, Part, Task
from urbanloc.vision import matching, threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.features import Features
from urbanloc.vision.sfm.pair_selection import retrieval_features, select_pairs
from urbanloc.vision.sfm.two_view import TOLERANCE_PX, verify_matches
from urbanloc.vision.sfm.view_graph import Pair

CACHED_PREVIEWS = 2048


def compute(task: Task) -> Output:
    photos = Photos(task, halos.MATCH_M)
    views, leads, recipe = photos.views, _leads(task, photos, Part()), _recipe(task)
    if not leads.any():
        return Output()
    keys, known = _find_pairs(task, photos, leads)
    led = defaultdict(list)
    for (first, _), key in keys.items():
        if len(known[key].matches):
            led[first].append(key)
    rows = [
        {"image_id": views[i].image_id, "digest": digest(recipe, int(photos.feature_digests[i]), led[i])}
        for i in np.flatnonzero(leads).tolist()
    ]
    summary = {"images": len(rows), "pairs": len(keys), "verified": sum(map(len, led.values()))}
    return Output(pack_pairs({key: known[key] for key in keys.values()}, recipe), {"matched_image": rows}, summary)


def compute_part(task: Task, part: Part) -> bytes:
    """Matches the pairs that one strip of the tile leads. `compute` then finds them known."""
    photos = Photos(task, halos.MATCH_M)
    leads = _leads(task, photos, part)
    keys, known = _find_pairs(task, photos, leads) if leads.any() else ({}, {})
    return pack_pairs({key: known[key] for key in keys.values()}, _recipe(task))


def _leads(task: Task, photos: Photos, part: Part) -> Array:
    """Masks the part's share of the tile's own photos, from west to east."""
    places = [tuple(view.position[:2]) for view in photos.views]
    own = sorted(
        (i for i, at in enumerate(places) if Tile.at(task.tile.level, *at) == task.tile), key=places.__getitem__
    )
    return np.isin(np.arange(len(places)), own[part.of(len(own))])


def _recipe(task: Task) -> int:
    return digest(*(task.unit.wanted[key] for key in ("version", "matcher", "weights") if key in task.unit.wanted))


def _find_pairs(task: Task, photos: Photos, leads: Array) -> tuple[dict[tuple[int, int], int], dict[int, Pair]]:
    """Returns the key of each pair of views that these lead, and pairs by their keys, among which are all those."""
    views = photos.views
    previews = lru_cache(CACHED_PREVIEWS)(lambda index: retrieval_features(photos.features(index)))
    keys = {ends: photos.pair_key(*ends) for ends in select_pairs(views, previews, leads, halos.PAIR_M)}
    earlier = task.parts or ([task.stores.blobs.get(task.unit.blob)] if task.unit.blob else [])
    known = {key: pair for blob in earlier for key, pair in unpack_pairs(blob, _recipe(task)).items()}
    for pair in _matched(photos, [ends for ends, key in keys.items() if key not in known], task.settings.matcher):
        key = keys[pair.first, pair.second]
        pair.first, pair.second = views[pair.first].image_id, views[pair.second].image_id
        known[key] = pair
    return keys, known


def _matched(photos: Photos, wanted: list[tuple[int, int]], matcher: str) -> Iterator[Pair]:
    """A pair that fails has no matches, so that it is not tried again."""

    def with_partners(first: int, seconds: list[int]) -> list[Pair]:
        candidates = _match(photos.features(first), [photos.features(second) for second in seconds], matcher)
        mine, pairs = photos.keypoints(first), []
        for second, matches in zip(seconds, candidates, strict=True):
            tolerance = max(TOLERANCE_PX[photos.views[end].calibration] for end in (first, second))
            found = verify_matches(mine, photos.keypoints(second), matches, tolerance)
            pairs.append(Pair(first, second, *(found or (np.eye(3), np.zeros(3), matches[:0]))))
        return pairs

    batches = [(first, [second for _, second in group]) for first, group in groupby(wanted, lambda ends: ends[0])]
    with threads.spread() as pool:
        for pairs in pool.map(lambda batch: with_partners(*batch), batches):
            yield from pairs


def _match(query: Features, others: Sequence[Features], matcher: str) -> list[Array]:
    if matcher == "lightglue":
        from urbanloc.vision.models.learned import lightglue

        return [lightglue()(query, other) for other in others]
    return matching.match(query.descriptors, [other.descriptors for other in others])
