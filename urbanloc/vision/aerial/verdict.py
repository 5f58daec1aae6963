"""Weighs the poses that a photo may have against each other, and the best against its being a look-alike."""

from functools import cache

import numpy as np

from urbanloc.vision.aerial import mirror
from urbanloc.vision.aerial.coarse import Guess
from urbanloc.vision.aerial.likeness import familiar_share
from urbanloc.vision.aerial.refine import Comparison, Refiner
from urbanloc.vision.models.backbone import Backbone

EXAMINED = 6
RIVAL = 0.6
"""A pose with this share of the best one's support is a rival."""
DECOY = 0.5
"""Less, since the mirror image is sought less thoroughly. At a look-alike it has about as much as the photo."""
MOST = 0.7
"""Of a photo. So much must agree with the map by its edges, or else look like it."""


class Contest:
    def __init__(self, backbone: Backbone, refiner: Refiner) -> None:
        self._backbone, self._refiner = backbone, refiner
        self._entries: list[Comparison] = []
        self._flaw = cache(self._find_flaw)

    @property
    def best(self) -> Comparison | None:
        convincing = (entry for entry in self._entries if entry.is_convincing)
        return max(convincing, key=lambda entry: len(entry.points), default=None)

    @property
    def is_clear(self) -> bool:
        return self.best is not None and self.best.share >= MOST

    def doubt(self) -> str | None:
        """Why the best pose so far is not to be given, if it is not."""
        if (best := self.best) is None:
            return "no place on the orthophoto matches it"
        for entry in self._entries:
            if len(entry.points) > RIVAL * len(best.points) and not entry.guess.agrees_with(best.guess):
                apart = np.linalg.norm(entry.guess.center - best.guess.center)
                return f"two poses, {apart:.0f} m apart, match it about equally well"
        return self._flaw(best)

    def enter(self, guesses: list[Guess]) -> None:
        """They come with the best supported first. Once one is clear, those with half its support are passed over."""
        least, examined = 0.0, 0
        for guess in guesses:
            if examined == EXAMINED or len(guess.points) < least:
                break
            if any(entry.is_convincing and guess.agrees_with(entry.guess) for entry in self._entries):
                continue
            examined += 1
            if found := self._refiner.examine(guess):
                self._entries.append(found)
            if self.is_clear:
                least = least or len(guess.points) / 2

    def _find_flaw(self, found: Comparison) -> str | None:
        """The true place may lie outside the map, where no search finds it as a rival."""
        refiner = self._refiner
        camera = found.estimate.camera
        if found.share < MOST:
            familiar = familiar_share(self._backbone, refiner.render, refiner.image, camera, found.guess)
            if familiar < MOST:
                return f"a place on the orthophoto matches a part of it, but {1 - familiar:.0%} of it looks different"
        image, camera = mirror.flipped(refiner.image, camera)
        decoy = Refiner(image, camera, refiner.camera_source, refiner.render, refiner.map_pixel_m)
        for guess in mirror.decoy_poses(refiner.render, image, camera, found.guess):
            if (rival := decoy.examine(guess, DECOY * found.share)) and len(rival.points) > DECOY * len(found.points):
                return "it matches only a regular pattern, which other places may have too"
        return None
