"""Ranks the references of a few tiles for a query, by the buildings that it shows and then by its pooled patches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import NamedTuple, Protocol

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.features import DESCRIPTOR_LENGTH
from urbanloc.vision.matching import dot_products
from urbanloc.vision.street.landmarks import Landmarks
from urbanloc.vision.street.patches import REGIONS, Layout
from urbanloc.vision.street.recognizer import Recognizer


@dataclass(frozen=True)
class RetrievalOptions:
    buildings: int = 16
    """So many of the best recognized buildings lead to their references."""
    sight_m: float = 60.0
    """A building is near the prior if its middle is within this of the prior's area."""
    sharpness: float = 12.0
    """The inverse temperature of the softmax that turns cosines into shares of a patch's vote."""
    shortlist: int = 96
    """So many references are taken by buildings, by the global descriptor and near the prior. This bounds the cost."""
    buildings_weight: float = 0.2
    """What the best of the buildings' votes adds to a similarity. They bear a change of viewpoint better."""
    prior_bonus: float = 0.05
    """Added to the similarity of references near the prior. It breaks ties, and a clear match elsewhere beats it."""


OPTIONS = RetrievalOptions()


class Tile(Protocol):
    """Each part is loaded when it is first asked for."""

    @property
    def recognizer(self) -> Recognizer: ...

    @property
    def landmarks(self) -> Landmarks: ...


class Area(NamedTuple):
    """Where the camera is thought to be."""

    xy: tuple[float, float]
    radius: float

    def holds(self, places: Array) -> Array:
        return np.asarray(np.linalg.norm(places[..., :2] - self.xy, axis=-1) <= self.radius)


class Shortlist(NamedTuple):
    """The tiles of one search, all of one build."""

    tiles: Sequence[Tile]
    buildings: Sequence[tuple[Tile, int]] = ()
    """Those of their buildings that the index voted for, the likeliest first."""
    is_partial: bool = False
    """Whether the map has other tiles."""


class Candidate(NamedTuple):
    tile: Tile
    reference: int
    similarity: float
    is_near_prior: bool = False
    sector: int = 0
    query_sector: int = 0
    """Of panoramas, the two quarter turns that are most alike."""

    @property
    def priority(self) -> float:
        return self.similarity + OPTIONS.prior_bonus * self.is_near_prior


class Retrieval(NamedTuple):
    tiles: Sequence[Tile]
    buildings: Sequence[tuple[Tile, int]]
    """All those of the tiles, the likeliest first."""
    candidates: Sequence[Candidate]
    """The most similar first."""


def retrieve(layout: Layout, patches: Array, shortlist: Shortlist, area: Area | None) -> Retrieval:
    if not (tiles := shortlist.tiles):
        return Retrieval((), (), ())
    means, area = layout.sector_means(patches), area or Area((0, 0), -np.inf)
    buildings = _recognize_buildings(patches, shortlist, area)
    distances = {tile: _global_distances(tile.recognizer, means) for tile in tiles}
    is_near = {tile: area.holds(tile.recognizer.centers) for tile in tiles}
    rankings = (
        _best(votes := _reference_votes(buildings)),
        _best({tile: 1 / (1 + each) for tile, each in distances.items()}),
        _best({tile: is_near[tile] / (1 + each) for tile, each in distances.items()}),
    )
    ranks: dict[Tile, dict[int, int]] = defaultdict(dict)
    for rank, (tile, reference) in enumerate(_interleave(*rankings)):
        ranks[tile].setdefault(reference, rank)
    regions = layout.regions(patches)
    weight = OPTIONS.buildings_weight / max([1e-6, *map(np.max, votes.values())])
    candidates = [
        each._replace(similarity=each.similarity + (weight * votes[tile][each.reference] if tile in votes else 0))
        for tile in ranks
        for each in _rerank(tile, ranks[tile], regions, is_near[tile])
    ]
    return Retrieval(tiles, list(buildings), sorted(candidates, key=lambda candidate: -candidate.similarity))


def _recognize_buildings(patches: Array, shortlist: Shortlist, area: Area) -> dict[tuple[Tile, int], float]:
    """Returns the patches' votes for each building. A patch of the background keeps most of its vote to itself.

    The order takes turns between the index's choice, the buildings near the prior, and those with the most votes.
    """
    recognizers = {tile: tile.recognizer for tile in shortlist.tiles}
    shares = np.exp(OPTIONS.sharpness * np.hstack([each.scores(patches) for each in recognizers.values()]))
    votes = ((shares / shares.sum(axis=1, keepdims=True)) ** 2).sum(axis=0)
    buildings = [(tile, id) for tile, each in recognizers.items() for id in each.buildings.tolist()]
    in_sight = Area(area.xy, area.radius + OPTIONS.sight_m)
    is_near = np.concatenate([in_sight.holds(each.places) for each in recognizers.values()])
    order, by_building = np.argsort(-votes, kind="stable"), dict(zip(buildings, votes.tolist(), strict=True))
    rankings = shortlist.buildings, *([buildings[each] for each in some] for some in (order[is_near[order]], order))
    return {building: by_building[building] for building in _interleave(*rankings) if building[1]}


def _reference_votes(buildings: dict[tuple[Tile, int], float]) -> dict[Tile, Array]:
    """A building's votes go to the references that see it, by how much of it they see."""
    scores: dict[Tile, Array] = {}
    for (tile, id), votes in islice(buildings.items(), OPTIONS.buildings):
        seen = tile.landmarks.votes(tile.landmarks.on(id))
        scores[tile] = scores.get(tile, 0) + np.sqrt(votes * seen / seen.max(initial=1))
    return scores


def _interleave(*rankings: Sequence[tuple[Tile, int]]) -> Iterator[tuple[Tile, int]]:
    return filter(None, chain(*zip_longest(*rankings)))


def _global_distances(recognizer: Recognizer, means: Array) -> Array:
    described, distances = recognizer.global_descriptors, np.full(len(recognizer.centers), np.inf)
    squares = (described**2).sum(axis=1, keepdims=True) - 2 * described @ means.T + (means**2).sum(axis=1)
    np.minimum.at(distances, recognizer.global_references, squares.min(axis=1).clip(0))
    return distances


def _best(scores: dict[Tile, Array]) -> list[tuple[Tile, int]]:
    """The references with the highest scores above zero."""
    found = [
        (each[reference], tile, reference)
        for tile, each in scores.items()
        for reference in np.argsort(-each, kind="stable")[: min(OPTIONS.shortlist, np.count_nonzero(each))].tolist()
    ]
    return [(tile, reference) for _, tile, reference in sorted(found, key=lambda row: -row[0])[: OPTIONS.shortlist]]


def _rerank(tile: Tile, ranks: dict[int, int], regions: Array, is_near: Array) -> list[Candidate]:
    """By the mean over the query's regions of the cosine with the reference's most similar one."""
    recognizer = tile.recognizer
    if recognizer.regions is None or (references := recognizer.region_references) is None:
        step = OPTIONS.prior_bonus / 10  # The prior is then worth ten places in the ranking.
        return [Candidate(tile, reference, -step * rank, is_near[reference]) for reference, rank in ranks.items()]
    rows = np.flatnonzero(np.isin(references, list(ranks)))
    asked, stored = (
        each.reshape(-1, each.shape[2]) for each in (recognizer.centred(regions), recognizer.regions[rows])
    )
    products = dot_products(asked, stored).reshape(len(regions), REGIONS, len(rows), REGIONS)
    similarity = products.max(axis=3).mean(axis=1) / DESCRIPTOR_LENGTH**2
    sectors = rows - np.searchsorted(references, references[rows])
    columns = references[rows], similarity.max(axis=0), is_near[references[rows]], sectors, similarity.argmax(axis=0)
    return [Candidate(tile, *row) for row in zip(*(column.tolist() for column in columns), strict=True)]
