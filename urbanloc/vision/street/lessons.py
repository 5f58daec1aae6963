"""Gathers what a tile's recognizer is trained on, photo by photo, in memory that does not grow with the photos."""

from collections.abc import Sequence

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.street.patches import Layout

MAX_PATCHES = 60_000
"""About so many are kept, before restyling, and buildings share them evenly."""
BACKGROUND_SHARE = 0.2


class Lessons:
    def __init__(self, labels: Sequence[Array]) -> None:
        """`labels` has the building in each patch of each photo."""
        self._labels, self._random = labels, np.random.default_rng(0)
        self._ids, counts = np.unique(np.concatenate(labels), return_counts=True)
        shares = np.where(self._ids == 0, BACKGROUND_SHARE, 1 / len(self._ids))
        self._chances = MAX_PATCHES * shares / counts
        self._parts: list[tuple[Array, Array]] = []
        self._looks: list[Array] = []
        self._look_of: list[int] = []

    def add(self, image: int, layout: Layout, styles: Array) -> None:
        labels = self._labels[image]
        kept = self._random.random(len(labels)) < self._chances[np.searchsorted(self._ids, labels)]
        for patches in styles:
            self._parts.append((patches[kept].astype(np.float16), labels[kept]))
            self._looks.append(layout.sector_means(patches))
            self._look_of += [image] * layout.sectors

    def examples(self) -> tuple[Array, Array]:
        """Patches, and their buildings."""
        patches, labels = zip(*self._parts, strict=True)
        return np.concatenate(patches, dtype=np.float32), np.concatenate(labels)

    def looks(self) -> tuple[Array, Array]:
        """The mean patch of each sector of each photo in each style, and that photo's number."""
        return np.vstack(self._looks), np.array(self._look_of)
