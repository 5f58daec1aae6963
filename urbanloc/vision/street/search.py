"""Looks for a photo's pose, building by building and reference by reference, and stops as soon as it is sure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.matching import RATIO
from urbanloc.vision.pose import estimate_absolute_pose
from urbanloc.vision.street.photo import Matches, Photo
from urbanloc.vision.street.recognition import Area, Candidate, Recognition, Shortlist, Tile
from urbanloc.vision.street.refine import MIN_MATCHES, CoarsePose, Registration, refine_pose
from urbanloc.vision.street.spread import is_confined

ROUNDS = (3_000, 6_000, 12_000, 24_000, 48_000)
"""How many points each round takes from the next buildings in the ranking. This bounds a query's cost."""
PROBES = 1024
"""Keypoints that are matched within buildings."""
RETRIEVED = 6
"""References that global retrieval tries, each with those around it."""
RIVAL_PROBES, RIVAL_POINTS = 96, 36_000
"""Rivals are sought so many points farther down the ranking than the search went."""
SURE = 50
"""The number of distinct matches at which the search ends, unless they are all in one part of the photo."""
GROUP, GROUP_M = 6, 25.0
"""References that are tried together, and how near to the first they are."""
_RANSAC_SIGMAS = 6.0
_WITHIN_RATIO = 0.8
_GLANCE_TRIALS, _TRIALS = 600, 3000
_GROUPS_A_ROUND = 3


class Search:
    def __init__(self, photo: Photo, shortlist: Shortlist, area: Area) -> None:
        self._photo, self._tiles = photo, shortlist.tiles
        self._recognition = Recognition(photo.layout, photo.patches, shortlist, area)
        self._patch_of = photo.layout.patch_at(photo.positions)
        is_on_building = self._recognition.margins()[self._patch_of] > 0
        self._keypoints = np.argsort(~is_on_building, kind="stable")[: photo.budget]
        self._tried: dict[Tile, set[int]] = defaultdict(set)
        self._depth = 0

    def results(self) -> list[Registration]:
        """Every pose that was found, the best supported first, with any that the same keypoints give elsewhere."""
        results = []
        for result in self.attempts():
            results.append(result)
            if len(result.distinct) >= SURE and not is_confined(results):
                break
        if results:
            results += self._rivals(max(results, key=lambda result: result.support))
        return sorted(results, key=lambda result: -result.support)

    def attempts(self) -> Iterator[Registration]:
        yield from self.by_buildings()
        yield from self.by_retrieval()

    def ranked(self) -> Iterator[Candidate]:
        return self._recognition.ranked()

    def by_buildings(self) -> Iterator[Registration]:
        ranked, found = self.ranked(), defaultdict[Tile, list[Matches]](list)
        for budget in ROUNDS:
            if not (batch := _take(ranked, budget)):
                return
            self._depth += budget
            for tile, (points, margins) in batch.items():
                keypoints = self._keypoints[
                    np.argsort(-margins[self._patch_of[self._keypoints]], kind="stable")[:PROBES]
                ]
                matches = self._photo.neighbours(keypoints, tile.landmarks.points[points]).distinct(_WITHIN_RATIO)
                found[tile].append(Matches(matches.keypoints, points[matches.points]))
            joined = {tile: Matches(*map(np.concatenate, zip(*parts, strict=True))) for tile, parts in found.items()}
            for tile, group, matches in islice(_groups(joined, self._tried), _GROUPS_A_ROUND):
                if self._coarse_pose(tile, matches, _GLANCE_TRIALS) and (result := self._attempt(tile, group, matches)):
                    yield result

    def by_retrieval(self) -> Iterator[Registration]:
        untried = ((tile, first) for tile, first in self._recognition.resembling() if first not in self._tried[tile])
        for tile, first in islice(untried, RETRIEVED):
            shared = tile.landmarks.votes(tile.landmarks.seen_from(np.array([first])))
            if result := self._attempt(tile, _group(tile, first, shared), Matches(*np.zeros((2, 0), int))):
                yield result

    def _attempt(self, tile: Tile, group: Array, matches: Matches) -> Registration | None:
        """Adds the leftover keypoints' matches among all that the references see, on buildings or not."""
        self._tried[tile].update(group.tolist())
        if not len(seen := tile.landmarks.seen_from(group)):
            return None
        leftovers = np.setdiff1d(self._keypoints, matches.keypoints)
        more = self._photo.neighbours(leftovers, tile.landmarks.points[seen]).distinct(RATIO)
        matches = Matches(np.append(matches.keypoints, more.keypoints), np.append(matches.points, seen[more.points]))
        return self._solved(tile, matches, _TRIALS)

    def _rivals(self, result: Registration) -> Iterator[Registration]:
        """Where else the keypoints that agree with a pose match about as well."""
        probes = np.unique(np.linspace(0, len(result.keypoints) - 1, RIVAL_PROBES).astype(int))
        keypoints, found = result.keypoints[probes], {}
        for tile, (points, _) in _take(self.ranked(), RIVAL_POINTS + self._depth).items():
            near = self._photo.neighbours(keypoints, others := tile.landmarks.points[points])
            is_alike = near.distances < 1.1 * result.distances[probes, None] + 0.05
            is_alike &= np.linalg.norm(others.xyz[near.points] - result.points.xyz[probes, None], axis=2) > 1
            rows, ranks = np.nonzero(is_alike)
            found[tile] = Matches(keypoints[rows], points[near.points[rows, ranks]])
        for tile, _, matches in islice(_groups(found, defaultdict(set)), _GROUPS_A_ROUND):
            if len(np.unique(matches.keypoints)) >= len(probes) / 8 and (
                rival := self._solved(tile, matches, _GLANCE_TRIALS)
            ):
                yield rival

    def _solved(self, tile: Tile, matches: Matches, trials: int) -> Registration | None:
        coarse = self._coarse_pose(tile, matches, trials)
        return refine_pose(self._photo, self._keypoints, coarse, self._tiles) if coarse else None

    def _coarse_pose(self, tile: Tile, matches: Matches, trials: int) -> CoarsePose | None:
        pixels = self._photo.pixels[matches.keypoints]
        xyz, max_error_px = tile.landmarks.points.xyz[matches.points], _RANSAC_SIGMAS * self._photo.noise_px
        if not (found := estimate_absolute_pose(self._photo.lens, pixels, xyz, max_error_px, trials)):
            return None
        estimate, inlier_mask = found
        is_enough = len(np.unique(pixels[inlier_mask] // 4, axis=0)) >= MIN_MATCHES
        return CoarsePose(estimate, tile, matches.points[inlier_mask]) if is_enough else None


def _take(ranked: Iterable[Candidate], budget: int) -> dict[Tile, tuple[Array, Array]]:
    """The next buildings, up to about so many points: by tile, their points and each patch's best margin for them."""
    points, margins = defaultdict(list), defaultdict(list)
    for tile, building, margin in ranked:
        points[tile].append(on := tile.landmarks.on(building))
        margins[tile].append(margin)
        if (budget := budget - len(on)) <= 0:
            break
    return {tile: (np.concatenate(points[tile]), np.max(margins[tile], axis=0)) for tile in points}


def _groups(found: dict[Tile, Matches], tried: dict[Tile, set[int]]) -> Iterator[tuple[Tile, Array, Matches]]:
    """References that see many of the matched points, the most first, each with its neighbours and their matches."""
    votes = {tile: tile.landmarks.votes(matches.points) for tile, matches in found.items()}
    for tile, counts in votes.items():
        counts[list(tried[tile])] = 0
    while votes and votes[tile := max(votes, key=lambda tile: votes[tile].max())].max() >= MIN_MATCHES / 2:
        group = _group(tile, int(votes[tile].argmax()), votes[tile])
        votes[tile][group] = 0
        is_seen = np.isin(found[tile].points, tile.landmarks.seen_from(group), kind="table")
        yield tile, group, Matches(*(side[is_seen] for side in found[tile]))


def _group(tile: Tile, first: int, votes: Array) -> Array:
    centers = tile.landmarks.centers
    near = np.flatnonzero((np.linalg.norm(centers - centers[first], axis=1) < GROUP_M) & (votes > 0))
    return np.union1d(near[np.argsort(-votes[near], kind="stable")[:GROUP]], [first])
