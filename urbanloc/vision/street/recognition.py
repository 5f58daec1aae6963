"""Which buildings a photo shows, among those of a few tiles, and which references it resembles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.street.landmarks import Landmarks
from urbanloc.vision.street.patches import Layout
from urbanloc.vision.street.recognizer import Recognizer

BUILDING_M = 100.0
"""How far from the camera a building's middle may be."""
_SHARPNESS = 12.0
"""Turns cosines into shares of a patch's vote."""


class Tile(Protocol):
    """Each part is loaded when it is first asked for."""

    @property
    def recognizer(self) -> Recognizer: ...

    @property
    def landmarks(self) -> Landmarks: ...


class Area(NamedTuple):
    """Where the camera is thought to be."""

    xy: tuple[float, float] = (0.0, 0.0)
    radius: float = np.inf

    def holds(self, places: Array, margin: float = 0.0) -> Array:
        return np.asarray(np.linalg.norm(places[..., :2] - self.xy, axis=-1) <= self.radius + margin)


class Shortlist(NamedTuple):
    """The tiles of one search, all of one build."""

    tiles: Sequence[Tile]
    leads: Sequence[tuple[Tile, int]] = ()
    """Buildings of theirs that are already known to be likely, the likeliest first."""


class Candidate(NamedTuple):
    tile: Tile
    building: int
    margins: Array
    """For each patch, how much more it is like the building than like the background."""


class Recognition:
    def __init__(self, layout: Layout, patches: Array, shortlist: Shortlist, area: Area) -> None:
        self._layout, self._looks, self._area = layout, layout.sector_means(patches), area
        self._tiles, leads = shortlist
        self._owners, ids, scores = [], [], []
        for tile in self._tiles:
            recognizer = tile.recognizer
            buildings = recognizer.buildings
            is_open = (buildings == 0) | area.holds(recognizer.places, BUILDING_M)
            self._owners += [tile] * is_open.sum()
            ids.append(buildings[is_open])
            scores.append(recognizer.scores(patches)[:, is_open])
        self._ids, self._scores = np.concatenate(ids), np.hstack(scores)
        self._background = self._scores[:, self._ids == 0].max(axis=1)

        shares = np.exp(_SHARPNESS * self._scores)
        votes = ((shares / shares.sum(axis=1, keepdims=True)) ** 2).sum(axis=0)
        places = {lead: place for place, lead in enumerate(leads)}
        led = [places.get(owned, len(leads)) for owned in zip(self._owners, self._ids.tolist(), strict=True)]
        self._ranking = np.lexsort((-votes, led))

    def ranked(self) -> Iterator[Candidate]:
        """The leads, and then by the patches' votes, which a patch of the background mostly keeps to itself."""
        for column in self._ranking:
            if self._ids[column]:
                yield Candidate(self._owners[column], self._ids[column], self._scores[:, column] - self._background)

    def margins(self) -> Array:
        """For each patch, how much more it is like some building than like the background."""
        return np.asarray(self._scores[:, self._ids > 0].max(axis=1, initial=-1) - self._background)

    def ids(self, width: int, height: int) -> Array:
        """The building in each pixel of the part of the photo that the patches cover, or 0."""
        grids = self._scores.T.reshape(-1, self._layout.rows, self._layout.columns)
        best, ids = np.full((height, width), -np.inf), np.zeros((height, width), np.int64)
        for id, grid in zip(self._ids, grids, strict=True):
            scores = cv2.resize(cv2.GaussianBlur(grid, (0, 0), 0.8), (width, height))
            ids[scores > best], best = id, np.maximum(best, scores)
        return ids

    def resembling(self) -> list[tuple[Tile, int]]:
        """References, by how the photo looks as a whole, the likest first."""
        references, distances = [], []
        for tile in self._tiles:
            recognizer = tile.recognizer
            is_open = self._area.holds(recognizer.centers[recognizer.look_of], BUILDING_M / 2)
            looks, asked = recognizer.looks[is_open], self._looks
            references += [(tile, reference) for reference in recognizer.look_of[is_open].tolist()]
            distances.append(((looks[:, None] - asked) ** 2).sum(axis=2).min(axis=1))
        return list(dict.fromkeys(references[index] for index in np.argsort(np.concatenate(distances), kind="stable")))
