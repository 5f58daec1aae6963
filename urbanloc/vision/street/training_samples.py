"""Gathers what a tile's recognizer is trained on, photo by photo, keeping a bounded number of patches."""

from collections.abc import Sequence

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.street.patches import Layout

MAX_PATCHES = 60_000
"""About so many are kept, before restyling, and buildings share them evenly."""
BACKGROUND_SHARE = 0.2


class TrainingSamples:
    def __init__(self, labels: Sequence[Array]) -> None:
        """`labels` has the building in each patch of each photo."""
        self._labels, self._random = labels, np.random.default_rng(0)
        self._ids, counts = np.unique(np.concatenate(labels), return_counts=True)
        shares = np.where(self._ids == 0, BACKGROUND_SHARE, 1 / len(self._ids))
        self._chances = MAX_PATCHES * shares / counts
        self._parts: list[tuple[Array, Array]] = []
        self.global_descriptors: list[Array] = []
        """The mean patch of each sector of each photo in each style."""
        self.images: list[int] = []
        """The photo of each of those."""
        self.regions: dict[int, Array] = {}
        """The pooled patches of each photo as it is."""

    def add(self, image: int, layout: Layout, styles: Array) -> None:
        labels = self._labels[image]
        kept = self._random.random(len(labels)) < self._chances[np.searchsorted(self._ids, labels)]
        for patches in styles:
            self._parts.append((patches[kept].astype(np.float16), labels[kept]))
            self.global_descriptors.append(layout.sector_means(patches))
            self.images += [image] * layout.sectors
        self.regions[image] = layout.regions(styles[0]).astype(np.float16)

    def examples(self) -> tuple[Array, Array]:
        """Patches, and their buildings."""
        patches, labels = zip(*self._parts, strict=True)
        return np.concatenate(patches, dtype=np.float32), np.concatenate(labels)
